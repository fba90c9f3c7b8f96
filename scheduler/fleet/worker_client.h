#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "common/base/status.h"
#include "common/rpc/channel.h"
#include "reprise/v1/worker.pb.h"

namespace reprise {

// The Worker service at one address, with callbacks in place of gRPC's types. No call holds a
// thread. Callbacks run on gRPC's threads, one at a time for each call, and must not block.
// Thread-safe.
class WorkerClient {
 public:
  using CallId = uint64_t;

  template <typename Response>
  struct Stream {
    std::function<bool(const Response&)> on_message;  // Returning false cancels the call.
    std::function<void(Status)> on_end;               // Always called, once, and last.
  };
  template <typename Response>
  using Unary = std::function<void(StatusOr<Response>)>;

  static StatusOr<std::shared_ptr<WorkerClient>> Create(const std::string& address,
                                                        const ChannelOptions& options);
  ~WorkerClient();

  // The name in the worker's certificate, if it is not the host dialled.
  const std::string& tls_name() const { return tls_name_; }

  // A request need only last until the method returns.
  CallId Generate(const v1::WorkerGenerateRequest& request, absl::Duration timeout,
                  Stream<v1::WorkerGenerateResponse> stream);
  void Watch(Stream<v1::WatchResponse> stream);
  void GetModelFiles(Stream<v1::GetModelFilesResponse> stream);
  void Drain(const v1::DrainRequest& request, Unary<v1::DrainResponse> done);
  void Undrain(Unary<v1::UndrainResponse> done);
  void PostUsage(const v1::PostUsageRequest& request, Unary<v1::PostUsageResponse> done);
  void DeleteConversation(const v1::WorkerDeleteConversationRequest& request,
                          Unary<v1::WorkerDeleteConversationResponse> done);
  void PurgeTenant(const v1::WorkerPurgeTenantRequest& request,
                   Unary<v1::WorkerPurgeTenantResponse> done);
  void OrderAdapters(const v1::OrderAdaptersRequest& request,
                     Unary<v1::OrderAdaptersResponse> done);

  // Does nothing if the call has ended.
  void Cancel(CallId id);
  // Ends every call of Generate with `reason`.
  void AbortGenerations(const Status& reason);
  bool IsGenerating() const;

  // Cancels every call and waits for its callbacks; later ones end at once, UNAVAILABLE. Call it
  // before the last reference goes, and not from a callback.
  void Close();

 private:
  static constexpr absl::Duration kUnaryTimeout = absl::Seconds(10);

  struct Stub;
  class Call;
  template <typename Response>
  class StreamCall;

  WorkerClient(std::unique_ptr<Stub> stub, std::string tls_name);

  // Takes over `call` and runs `start` on it, unless the client is closed.
  CallId Begin(std::unique_ptr<Call> call, const std::function<void()>& start);
  template <typename Response, typename Start>
  CallId BeginStream(Stream<Response> stream, absl::Duration timeout, const Start& start);
  template <typename Response, typename Start>
  void BeginUnary(Unary<Response> done, const Start& start, absl::Duration timeout = kUnaryTimeout);
  void End(Call& call, Status status);

  std::unique_ptr<Stub> stub_;
  const std::string tls_name_;
  mutable absl::Mutex mutex_;
  absl::flat_hash_map<CallId, std::unique_ptr<Call>> calls_ ABSL_GUARDED_BY(mutex_);
  int unfinished_ ABSL_GUARDED_BY(mutex_) = 0;  // Also counts calls that are being destroyed.
  CallId last_id_ ABSL_GUARDED_BY(mutex_) = 0;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace reprise
