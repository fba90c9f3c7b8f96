#include "scheduler/fleet/worker_client.h"

#include <grpcpp/channel.h>

#include <algorithm>
#include <type_traits>

#include "absl/time/clock.h"
#include "common/rpc/status.h"
#include "reprise/v1/worker.grpc.pb.h"

namespace reprise {
namespace {

constexpr absl::Duration kAdaptersTimeout = absl::Minutes(5);
constexpr absl::Duration kModelFilesTimeout = absl::Seconds(30);

}  // namespace

struct WorkerClient::Stub {
  explicit Stub(const std::shared_ptr<grpc::Channel>& channel) : stub(channel) {}
  auto* async() { return stub.async(); }

  v1::Worker::Stub stub;
};

class WorkerClient::Call {
 public:
  Call(absl::Duration timeout, std::function<void(Status)> end_callback)
      : on_end(std::move(end_callback)) {
    if (timeout == absl::InfiniteDuration()) return;
    context.set_deadline(absl::ToChronoTime(absl::Now() + timeout));
  }
  virtual ~Call() = default;

  const std::function<void(Status)> on_end;
  grpc::ClientContext context;
  // The client's lock guards the rest.
  CallId id = 0;
  bool is_generation = false;
  Status abort_reason;
};

template <typename Response>
class WorkerClient::StreamCall final : public Call, public grpc::ClientReadReactor<Response> {
 public:
  StreamCall(WorkerClient& client, absl::Duration timeout, Stream<Response> stream)
      : Call(timeout, std::move(stream.on_end)),
        client_(client),
        on_message_(std::move(stream.on_message)) {
    is_generation = std::is_same_v<Response, v1::WorkerGenerateResponse>;
  }

  void Start() {
    this->StartRead(&response_);
    this->StartCall();
  }

  void OnReadDone(bool ok) override {
    if (!ok) return;
    if (on_message_(response_)) {
      this->StartRead(&response_);
    } else {
      context.TryCancel();
    }
  }

  void OnDone(const grpc::Status& status) override { client_.End(*this, FromGrpcStatus(status)); }

 private:
  WorkerClient& client_;
  const std::function<bool(const Response&)> on_message_;
  Response response_;
};

StatusOr<std::shared_ptr<WorkerClient>> WorkerClient::Create(const std::string& address,
                                                             const ChannelOptions& options) {
  ASSIGN_OR_RETURN(const std::shared_ptr<grpc::Channel> channel, OpenChannel(address, options));
  return std::shared_ptr<WorkerClient>(
      new WorkerClient(std::make_unique<Stub>(channel), options.server_name));
}

WorkerClient::WorkerClient(std::unique_ptr<Stub> stub, std::string tls_name)
    : stub_(std::move(stub)), tls_name_(std::move(tls_name)) {}
WorkerClient::~WorkerClient() = default;

WorkerClient::CallId WorkerClient::Begin(std::unique_ptr<Call> call,
                                         const std::function<void()>& start) {
  absl::ReleasableMutexLock lock(&mutex_);
  const CallId id = ++last_id_;
  if (closed_) {
    lock.Release();
    call->on_end(Unavailable("the scheduler no longer dials the worker"));
    return id;
  }
  call->id = id;
  calls_[id] = std::move(call);
  ++unfinished_;
  lock.Release();
  start();
  return id;
}

template <typename Response, typename Start>
WorkerClient::CallId WorkerClient::BeginStream(Stream<Response> stream, absl::Duration timeout,
                                               const Start& start) {
  auto call = std::make_unique<StreamCall<Response>>(*this, timeout, std::move(stream));
  StreamCall<Response>& reactor = *call;
  return Begin(std::move(call), [&] {
    start(&reactor.context, &reactor);
    reactor.Start();
  });
}

template <typename Response, typename Start>
void WorkerClient::BeginUnary(Unary<Response> done, const Start& start, absl::Duration timeout) {
  const auto response = std::make_shared<Response>();
  auto owned =
      std::make_unique<Call>(timeout, [done = std::move(done), response](const Status& status) {
        done(status.ok() ? StatusOr<Response>(*response) : status);
      });
  Call& call = *owned;
  Begin(std::move(owned), [&] {
    start(&call.context, response.get(),
          [this, &call](const grpc::Status& status) { End(call, FromGrpcStatus(status)); });
  });
}

void WorkerClient::End(Call& call, Status status) {
  std::unique_ptr<Call> owned;
  {
    absl::MutexLock lock(&mutex_);
    owned = std::move(calls_.extract(call.id).mapped());
  }
  owned->on_end(status.ok() || owned->abort_reason.ok() ? std::move(status) : owned->abort_reason);
  owned.reset();
  absl::MutexLock lock(&mutex_);
  --unfinished_;
}

WorkerClient::CallId WorkerClient::Generate(const v1::WorkerGenerateRequest& request,
                                            absl::Duration timeout,
                                            Stream<v1::WorkerGenerateResponse> stream) {
  return BeginStream(std::move(stream), timeout, [&](auto* context, auto* reactor) {
    stub_->async()->Generate(context, &request, reactor);
  });
}

void WorkerClient::Watch(Stream<v1::WatchResponse> stream) {
  BeginStream(std::move(stream), absl::InfiniteDuration(), [&](auto* context, auto* reactor) {
    stub_->async()->Watch(context, &v1::WatchRequest::default_instance(), reactor);
  });
}

void WorkerClient::GetModelFiles(Stream<v1::GetModelFilesResponse> stream) {
  BeginStream(std::move(stream), kModelFilesTimeout, [&](auto* context, auto* reactor) {
    stub_->async()->GetModelFiles(context, &v1::GetModelFilesRequest::default_instance(), reactor);
  });
}

void WorkerClient::Drain(const v1::DrainRequest& request, Unary<v1::DrainResponse> done) {
  BeginUnary(std::move(done), [&](auto* context, auto* response, auto on_done) {
    stub_->async()->Drain(context, &request, response, on_done);
  });
}

void WorkerClient::Undrain(Unary<v1::UndrainResponse> done) {
  BeginUnary(std::move(done), [&](auto* context, auto* response, auto on_done) {
    stub_->async()->Undrain(context, &v1::UndrainRequest::default_instance(), response, on_done);
  });
}

void WorkerClient::PostUsage(const v1::PostUsageRequest& request,
                             Unary<v1::PostUsageResponse> done) {
  BeginUnary(std::move(done), [&](auto* context, auto* response, auto on_done) {
    stub_->async()->PostUsage(context, &request, response, on_done);
  });
}

void WorkerClient::DeleteConversation(const v1::WorkerDeleteConversationRequest& request,
                                      Unary<v1::WorkerDeleteConversationResponse> done) {
  BeginUnary(std::move(done), [&](auto* context, auto* response, auto on_done) {
    stub_->async()->DeleteConversation(context, &request, response, on_done);
  });
}

void WorkerClient::PurgeTenant(const v1::WorkerPurgeTenantRequest& request,
                               Unary<v1::WorkerPurgeTenantResponse> done) {
  BeginUnary(std::move(done), [&](auto* context, auto* response, auto on_done) {
    stub_->async()->PurgeTenant(context, &request, response, on_done);
  });
}

void WorkerClient::OrderAdapters(const v1::OrderAdaptersRequest& request,
                                 Unary<v1::OrderAdaptersResponse> done) {
  const auto start = [&](auto* context, auto* response, auto on_done) {
    stub_->async()->OrderAdapters(context, &request, response, on_done);
  };
  BeginUnary(std::move(done), start, kAdaptersTimeout);
}

void WorkerClient::Cancel(CallId id) {
  absl::MutexLock lock(&mutex_);
  if (const auto found = calls_.find(id); found != calls_.end()) found->second->context.TryCancel();
}

void WorkerClient::AbortGenerations(const Status& reason) {
  absl::MutexLock lock(&mutex_);
  for (const auto& [id, call] : calls_) {
    if (!call->is_generation) continue;
    call->abort_reason = reason;
    call->context.TryCancel();
  }
}

bool WorkerClient::IsGenerating() const {
  absl::MutexLock lock(&mutex_);
  return std::ranges::any_of(calls_, [](const auto& entry) { return entry.second->is_generation; });
}

void WorkerClient::Close() {
  absl::MutexLock lock(&mutex_);
  closed_ = true;
  for (const auto& [id, call] : calls_) call->context.TryCancel();
  mutex_.Await(absl::Condition(+[](int* unfinished) { return *unfinished == 0; }, &unfinished_));
  // gRPC joins its threads with the last channel, so that must not be dropped on one of them.
  stub_.reset();
}

}  // namespace reprise
