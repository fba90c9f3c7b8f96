#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "common/base/status.h"
#include "reprise/v1/inference.pb.h"
#include "scheduler/request/reply_stream.h"
#include "scheduler/tenants/tenant.h"

namespace reprise {

class Core;

// The Inference service without a transport: gRPC and HTTP are thin shells over it, and
// inference.proto documents its messages and errors. A refusal may carry a RetryDelayOf.
//
// Thread-safe, and no method blocks. A callback runs exactly once, on any thread, possibly before
// the method returns, and must not block.
class Frontend {
 public:
  template <typename T>
  using Callback = std::function<void(StatusOr<T>)>;

  explicit Frontend(Core& core) : core_(core) {}

  // Takes the values of those two headers, empty where absent.
  StatusOr<Caller> Authenticate(std::string_view authorization, std::string_view traceparent) const;
  // Call it once the request is whole, which its client may have put off until its key was revoked.
  StatusOr<Caller> Confirm(const Caller& caller) const;

  // Every error comes through the stream; those that can be known early come in place of `start`.
  // `on_stalled` runs at most once, if the client stops reading for --stall-timeout: the transport
  // should then close the call. It may run just after the transport has finished with the stream.
  std::shared_ptr<ReplyStream> Generate(const Caller& caller, v1::GenerateRequest request,
                                        std::function<void()> on_stalled);

  void Tokenize(const Caller& caller, v1::TokenizeRequest request,
                Callback<v1::TokenizeResponse> done);

  v1::ListModelsResponse ListModels() const;
  // Whether workers of the model and fingerprint on which a reply has started have a prefix cache.
  bool CachesPrompts(const v1::Start& start) const;

  StatusOr<v1::GetConversationResponse> GetConversation(const Caller& caller,
                                                        const std::string& conversation_id) const;
  void DeleteConversation(const Caller& caller, const std::string& conversation_id,
                          Callback<v1::DeleteConversationResponse> done);

  // Runs a transport's own heavy work, such as parsing a body of `bytes`, on the threads that build
  // prompts, in the tenant's fair turn.
  void Offload(const Caller& caller, size_t bytes, std::function<void()> work);

  // Whether the core and the ports still do their rounds. It takes no lock, so it answers when they
  // are stuck.
  bool alive() const;
  // Whether a worker can serve and this scheduler is not draining.
  bool ready() const;

  // In Prometheus's text format, version 0.0.4.
  std::string MetricsText() const;

 private:
  Core& core_;
};

}  // namespace reprise
