#include "cli/client.h"

#include <fmt/format.h>
#include <grpcpp/channel.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/synchronization/blocking_counter.h"
#include "absl/synchronization/notification.h"
#include "common/flags/flag_set.h"
#include "common/rpc/status.h"
#include "reprise/v1/admin.grpc.pb.h"
#include "reprise/v1/inference.grpc.pb.h"

namespace reprise::cli {

void AddConnectionFlags(FlagSet& flags, ConnectionOptions* options) {
  flags.StartSection("Connection");
  flags.Add("address", &options->address, "The scheduler's gRPC address");
  flags.Add("api-key", &options->api_key,
            "The tenant's key; $REPRISE_API_KEY keeps it out of the process list");
  flags.Add("tls", &options->channel.force_tls, "Use TLS, trusting the system's authorities");
  flags.Add("tls-ca", &options->channel.tls.authority,
            "Use TLS, trusting the authority in this PEM file");
  flags.Add("tls-cert", &options->channel.tls.certificate, "Show this PEM certificate chain");
  flags.Add("tls-key", &options->channel.tls.key, "The PEM key of --tls-cert");
}

void AddMessage(v1::GenerateRequest& request, std::string_view role, std::string_view content) {
  v1::Message& message = *request.mutable_chat()->add_messages();
  message.set_role(std::string(role));
  message.set_content(std::string(content));
}

void AddReply(v1::GenerateRequest& request, const Reply& reply) {
  AddMessage(request, "assistant", reply.text);
  request.mutable_chat()->mutable_messages()->rbegin()->set_reasoning(reply.reasoning);
}

struct Client::Connection {
  void Authorize(grpc::ClientContext& context) const {
    if (!api_key.empty()) context.AddMetadata("authorization", "Bearer " + api_key);
  }

  // Adds what the user can do about it.
  Status Explain(const grpc::Status& failure) const {
    Status status = FromGrpcStatus(failure);
    if (absl::IsUnavailable(status) && channel->GetState(false) != GRPC_CHANNEL_READY) {
      return Unavailable(
          "no service answers at {}; start one with 'reprise serve', or see "
          "--address and --tls ({})",
          address, MessageOf(status));
    }
    if (absl::IsUnauthenticated(status) && api_key.empty()) {
      return Unauthenticated("{}; set REPRISE_API_KEY or --api-key", MessageOf(status));
    }
    return status;
  }

  template <typename Stub, typename Request, typename Response>
  StatusOr<Response> Call(
      Stub& stub, grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Response*),
      const Request& request = {}, std::chrono::seconds timeout = std::chrono::seconds(30)) const {
    grpc::ClientContext context;
    Authorize(context);
    context.set_deadline(std::chrono::system_clock::now() + timeout);
    Response response;
    RETURN_IF_ERROR(Explain((stub.*method)(&context, request, &response)));
    return response;
  }

  std::string address;
  std::string api_key;
  std::shared_ptr<grpc::Channel> channel;
  std::unique_ptr<v1::Inference::Stub> inference = v1::Inference::NewStub(channel);
  std::unique_ptr<v1::Admin::Stub> admin = v1::Admin::NewStub(channel);
};

// Owns itself until gRPC is done with it.
class Client::GenerateCall final : public grpc::ClientReadReactor<v1::GenerateResponse> {
 public:
  GenerateCall(const Connection& connection, v1::GenerateRequest request,
               std::function<void(StatusOr<Reply>)> on_done, DeltaHandler on_delta)
      : connection_(connection),
        request_(std::move(request)),
        on_done_(std::move(on_done)),
        on_delta_(std::move(on_delta)) {}

  void Begin() {
    connection_.Authorize(context_);
    connection_.inference->async()->Generate(&context_, &request_, this);
    StartRead(&response_);
    StartCall();
  }

 private:
  using Clock = std::chrono::steady_clock;

  void OnReadDone(bool ok) override {
    if (!ok) return;
    if (response_.has_start()) reply_.start = response_.start();
    if (response_.has_finish()) reply_.finish = response_.finish();
    if (response_.has_delta()) {
      const v1::Delta& delta = response_.delta();
      reply_.text += delta.text();
      reply_.reasoning += delta.reasoning();
      reply_.tokens.insert(reply_.tokens.end(), delta.token_ids().begin(), delta.token_ids().end());
      reply_.arrivals.resize(reply_.tokens.size(), absl::FromChrono(Clock::now() - sent_));
      if (on_delta_ && !on_delta_(delta)) context_.TryCancel();
    }
    StartRead(&response_);
  }

  void OnDone(const grpc::Status& status) override {
    StatusOr<Reply> result = std::move(reply_);
    if (!status.ok()) result = connection_.Explain(status);
    const auto on_done = std::move(on_done_);
    // First, because the handler may let the program end.
    delete this;
    on_done(std::move(result));
  }

  const Connection& connection_;
  const v1::GenerateRequest request_;
  std::function<void(StatusOr<Reply>)> on_done_;
  const DeltaHandler on_delta_;
  const Clock::time_point sent_ = Clock::now();
  grpc::ClientContext context_;
  v1::GenerateResponse response_;
  Reply reply_;
};

StatusOr<std::unique_ptr<Client>> Client::Connect(const ConnectionOptions& options) {
  // Where Abseil was built with it on, it serialises every lock, and would distort a benchmark.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  std::string api_key = options.api_key;
  if (const char* key = std::getenv("REPRISE_API_KEY"); key && api_key.empty()) api_key = key;
  absl::StripAsciiWhitespace(&api_key);
  if (!std::ranges::all_of(api_key, absl::ascii_isprint)) {
    return InvalidArgument("the API key has a character that is not printable ASCII");
  }
  ASSIGN_OR_RETURN(auto channel, OpenChannel(options.address, options.channel));
  return std::unique_ptr<Client>(
      new Client(std::make_unique<Connection>(Connection{options.address, api_key, channel})));
}

Client::Client(std::unique_ptr<const Connection> connection) : connection_(std::move(connection)) {}
Client::~Client() = default;

void Client::StartGenerate(v1::GenerateRequest request,
                           std::function<void(StatusOr<Reply>)> on_done,
                           DeltaHandler on_delta) const {
  (new GenerateCall(*connection_, std::move(request), std::move(on_done), std::move(on_delta)))
      ->Begin();
}

StatusOr<Reply> Client::Generate(const v1::GenerateRequest& request, DeltaHandler on_delta) const {
  StatusOr<Reply> result;
  absl::Notification done;
  const auto on_done = [&](StatusOr<Reply> reply) {
    result = std::move(reply);
    done.Notify();
  };
  StartGenerate(request, on_done, std::move(on_delta));
  done.WaitForNotification();
  return result;
}

StatusOr<std::vector<Reply>> Client::GenerateAll(
    std::span<const v1::GenerateRequest> requests) const {
  std::vector<StatusOr<Reply>> results(requests.size());
  absl::BlockingCounter pending(static_cast<int>(requests.size()));
  for (size_t i = 0; i < requests.size(); ++i) {
    StartGenerate(requests[i], [&, i](StatusOr<Reply> reply) {
      results[i] = std::move(reply);
      pending.DecrementCount();
    });
  }
  pending.Wait();
  std::vector<Reply> replies;
  for (StatusOr<Reply>& result : results) {
    ASSIGN_OR_RETURN(replies.emplace_back(), std::move(result));
  }
  return replies;
}

StatusOr<v1::ReplayResponse> Client::Replay(std::string receipt) const {
  v1::ReplayRequest request;
  request.set_receipt(std::move(receipt));
  grpc::ClientContext context;
  connection_->Authorize(context);
  v1::ReplayResponse response;
  RETURN_IF_ERROR(
      connection_->Explain(connection_->inference->Replay(&context, request, &response)));
  return response;
}

StatusOr<std::vector<v1::ModelInfo>> Client::ListModels() const {
  ASSIGN_OR_RETURN(const auto response,
                   connection_->Call(*connection_->inference, &v1::Inference::Stub::ListModels));
  if (response.models().empty()) {
    return Unavailable("no worker of {} is ready; see 'reprise status'", connection_->address);
  }
  return std::vector(response.models().begin(), response.models().end());
}

StatusOr<v1::ModelInfo> Client::FindModel(std::string_view name) const {
  ASSIGN_OR_RETURN(const std::vector<v1::ModelInfo> models, ListModels());
  std::set<std::string_view> names;
  for (const v1::ModelInfo& model : models) {
    if (model.name() == name) return model;
    if (model.alias_of().empty() && model.adapter_of().empty()) names.insert(model.name());
  }
  if (name.empty() && names.size() == 1) {
    return *std::ranges::find(models, *names.begin(), &v1::ModelInfo::name);
  }
  return NotFound("--model is '{}'; the service has {}", name, fmt::join(names, ", "));
}

StatusOr<v1::ListWorkersResponse> Client::ListWorkers() const {
  return connection_->Call(*connection_->admin, &v1::Admin::Stub::ListWorkers);
}

Status Client::DrainWorker(const std::string& address) const {
  v1::DrainWorkerRequest request;
  request.set_worker(address);
  return connection_->Call(*connection_->admin, &v1::Admin::Stub::DrainWorker, request).status();
}

Status Client::UndrainWorker(const std::string& address) const {
  v1::UndrainWorkerRequest request;
  request.set_worker(address);
  return connection_->Call(*connection_->admin, &v1::Admin::Stub::UndrainWorker, request).status();
}

StatusOr<v1::PurgeTenantResponse> Client::PurgeTenant(const std::string& tenant) const {
  v1::PurgeTenantRequest request;
  request.set_tenant(tenant);
  return connection_->Call(*connection_->admin, &v1::Admin::Stub::PurgeTenant, request);
}

StatusOr<v1::LoadAdapterResponse> Client::LoadAdapter(const v1::LoadAdapterRequest& request) const {
  return connection_->Call(*connection_->admin, &v1::Admin::Stub::LoadAdapter, request,
                           std::chrono::minutes(10));
}

StatusOr<v1::UnloadAdapterResponse> Client::UnloadAdapter(const std::string& name) const {
  v1::UnloadAdapterRequest request;
  request.set_name(name);
  return connection_->Call(*connection_->admin, &v1::Admin::Stub::UnloadAdapter, request);
}

}  // namespace reprise::cli
