// The commands' connection to a scheduler, through the public API alone.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "common/base/status.h"
#include "common/base/token.h"
#include "common/rpc/channel.h"
#include "reprise/v1/admin.pb.h"
#include "reprise/v1/inference.pb.h"

namespace reprise {
class FlagSet;
}

namespace reprise::cli {

struct ConnectionOptions {
  std::string address = "127.0.0.1:50051";
  std::string api_key;  // If empty, $REPRISE_API_KEY.
  ChannelOptions channel;
};

void AddConnectionFlags(FlagSet& flags, ConnectionOptions* options);

// A whole reply, with times as this client saw them, counted from sending the request.
struct Reply {
  v1::Start start;
  v1::Finish finish;
  std::string text;
  std::string reasoning;
  std::vector<TokenId> tokens;
  std::vector<absl::Duration> arrivals;  // One for each token.

  absl::Duration first_token() const {
    return arrivals.empty() ? absl::ZeroDuration() : arrivals.front();
  }
  bool HasSameBits(const Reply& other) const {
    return finish.digest() == other.finish.digest() && tokens == other.tokens;
  }
};

void AddMessage(v1::GenerateRequest& request, std::string_view role, std::string_view content);
// Continues the chat of `request` with the assistant's turn.
void AddReply(v1::GenerateRequest& request, const Reply& reply);

// Thread-safe. Calls hold no thread while they wait, and must end before the client does.
class Client {
 public:
  // Sees each delta on a thread of gRPC's. Returning false cancels the call.
  using DeltaHandler = std::function<bool(const v1::Delta&)>;

  static StatusOr<std::unique_ptr<Client>> Connect(const ConnectionOptions& options);
  ~Client();

  // Returns at once. `on_done` runs once, on a thread of gRPC's.
  void StartGenerate(v1::GenerateRequest request, std::function<void(StatusOr<Reply>)> on_done,
                     DeltaHandler on_delta = nullptr) const;
  StatusOr<Reply> Generate(const v1::GenerateRequest& request,
                           DeltaHandler on_delta = nullptr) const;
  // Sends the requests together.
  StatusOr<std::vector<Reply>> GenerateAll(std::span<const v1::GenerateRequest> requests) const;

  // Waits as long as the check takes.
  StatusOr<v1::ReplayResponse> Replay(std::string receipt) const;

  // UNAVAILABLE if nothing is served.
  StatusOr<std::vector<v1::ModelInfo>> ListModels() const;
  // The model of this name or, for an empty one, the only model.
  StatusOr<v1::ModelInfo> FindModel(std::string_view name) const;
  StatusOr<v1::ListWorkersResponse> ListWorkers() const;
  Status DrainWorker(const std::string& address) const;
  Status UndrainWorker(const std::string& address) const;
  StatusOr<v1::PurgeTenantResponse> PurgeTenant(const std::string& tenant) const;
  StatusOr<v1::LoadAdapterResponse> LoadAdapter(const v1::LoadAdapterRequest& request) const;
  StatusOr<v1::UnloadAdapterResponse> UnloadAdapter(const std::string& name) const;

 private:
  struct Connection;
  class GenerateCall;

  explicit Client(std::unique_ptr<const Connection> connection);

  std::unique_ptr<const Connection> connection_;
};

}  // namespace reprise::cli
