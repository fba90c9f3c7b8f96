#include "worker/server/worker_server.h"

#include <atomic>
#include <limits>
#include <optional>

#include "common/net/http/status_page.h"
#include "common/net/status_socket.h"
#include "common/rpc/server.h"
#include "reprise/v1/worker.grpc.pb.h"
#include "worker/server/dispatcher.h"

namespace reprise {
namespace {

using Context = grpc::CallbackServerContext;

constexpr size_t kFilePieceBytes = 1 << 20;
// For the last messages of the last replies to be read.
constexpr absl::Duration kShutdownGrace = absl::Seconds(2);
constexpr absl::Duration kStuckAfter = absl::Seconds(10);

Status NotReady() { return Unavailable("the worker is loading its model"); }

template <typename Message>
Outbox<Message>* RefuseStream(const Status& reason) {
  const auto stream = Outbox<Message>::Make(0);
  stream->Close(reason);
  return stream.get();
}

grpc::ServerUnaryReactor* Answer(Context* context, const Status& status) {
  grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
  reactor->Finish(ToGrpcStatus(status));
  return reactor;
}

class GrpcWorkerServer final : public WorkerServer, private v1::Worker::CallbackService {
 public:
  explicit GrpcWorkerServer(const WorkerListenOptions& options) : options_(options) {}

  ~GrpcWorkerServer() override {
    if (server_ == nullptr) return;
    if (dispatcher_ != nullptr) {
      StartDraining();
      dispatcher_->CancelAll(Unavailable("the worker is stopping"));
      dispatcher_->feed().Close();
    }
    server_->Shutdown(kShutdownGrace);
  }

  Status Start() {
    ASSIGN_OR_RETURN(
        server_,
        RpcServer::Start({.host = options_.host, .port = options_.grpc_port, .tls = options_.tls},
                         {{v1::Worker::service_full_name(), this}}));
    const net::Vitals vitals = {.is_alive = [this] { return IsAlive(); },
                                .is_ready = [this] { return IsAlive() && metrics_.ready(); },
                                .metrics = [this] { return metrics_.Text(); }};
    answerer_.emplace(options_.status_fd, vitals);
    if (!options_.metrics_port) return OkStatus();
    ASSIGN_OR_RETURN(status_page_,
                     http::StartStatusPage({options_.host, *options_.metrics_port}, vitals));
    return OkStatus();
  }

  int port() const override { return server_->port(); }
  int metrics_port() const override { return status_page_ ? status_page_->tcp().port() : 0; }

  void Serve(WorkerParts worker) override {
    const EngineOptions& engine = worker.facts.engine;
    metrics_.SetCapacity(engine.pages, engine.grid, engine.adapter_bytes);
    dispatcher_ = std::make_unique<Dispatcher>(std::move(worker), metrics_, options_);
    ready_ = true;
    SetReady(true);
  }

  void StartDraining() override {
    const absl::MutexLock lock(&drain_mutex_);
    is_stopping_ = true;
    SetDraining(true);
  }

  bool busy() const override { return dispatcher_->busy(); }
  Status health() const override { return dispatcher_->health(); }

  void PublishLiveness() override { server_->SetAlive(IsAlive()); }

 private:
  // A model may take any time to load. From then on, reports come several times a second however
  // busy the engine is, by way of the locks that requests share.
  bool IsAlive() const { return !ready_ || metrics_.SinceLastReport() < kStuckAfter; }

  void SetReady(bool ready) {
    metrics_.SetReady(ready);
    server_->SetReady(ready);
  }

  uint64_t SetDraining(bool draining) ABSL_EXCLUSIVE_LOCKS_REQUIRED(drain_mutex_) {
    SetReady(!draining);
    return dispatcher_->SetDraining(draining);
  }

  grpc::ServerWriteReactor<v1::WorkerGenerateResponse>* Generate(
      Context*, const v1::WorkerGenerateRequest* request) override {
    if (!ready_) return RefuseStream<v1::WorkerGenerateResponse>(NotReady());
    return dispatcher_->Generate(*request);
  }

  grpc::ServerWriteReactor<v1::WatchResponse>* Watch(Context*, const v1::WatchRequest*) override {
    if (!ready_) return RefuseStream<v1::WatchResponse>(NotReady());
    return dispatcher_->feed().Watch();
  }

  grpc::ServerWriteReactor<v1::GetModelFilesResponse>* GetModelFiles(
      Context*, const v1::GetModelFilesRequest*) override {
    if (!ready_) return RefuseStream<v1::GetModelFilesResponse>(NotReady());
    const WorkerParts& worker = dispatcher_->worker();
    const auto stream = Outbox<v1::GetModelFilesResponse>::Make(std::numeric_limits<size_t>::max());
    for (const auto& [name, content] : worker.model_files.contents()) {
      for (size_t start = 0; start == 0 || start < content.size(); start += kFilePieceBytes) {
        v1::GetModelFilesResponse piece;
        piece.set_name(name);
        piece.set_content(content.substr(start, kFilePieceBytes));
        piece.set_fingerprint(worker.facts.fingerprint);
        stream->Send(std::move(piece));
      }
    }
    stream->Close(OkStatus());
    return stream.get();
  }

  grpc::ServerUnaryReactor* Drain(Context* context, const v1::DrainRequest* request,
                                  v1::DrainResponse* response) override {
    if (!ready_) return Answer(context, NotReady());
    const absl::MutexLock lock(&drain_mutex_);
    response->set_drain_changes(SetDraining(true));
    if (request->faulty()) dispatcher_->NoteFaulty();
    return Answer(context, OkStatus());
  }

  grpc::ServerUnaryReactor* Undrain(Context* context, const v1::UndrainRequest*,
                                    v1::UndrainResponse* response) override {
    if (!ready_) return Answer(context, NotReady());
    const absl::MutexLock lock(&drain_mutex_);
    if (is_stopping_) return Answer(context, FailedPrecondition("it has been told to stop"));
    response->set_drain_changes(SetDraining(false));
    return Answer(context, OkStatus());
  }

  grpc::ServerUnaryReactor* PostUsage(Context* context, const v1::PostUsageRequest* request,
                                      v1::PostUsageResponse*) override {
    if (!ready_) return Answer(context, NotReady());
    dispatcher_->feed().PostUsage(request->report());
    return Answer(context, OkStatus());
  }

  grpc::ServerUnaryReactor* DeleteConversation(
      Context* context, const v1::WorkerDeleteConversationRequest* request,
      v1::WorkerDeleteConversationResponse* response) override {
    if (!ready_) return Answer(context, NotReady());
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    dispatcher_->DeleteConversation(*request, [=](const StatusOr<int>& chunks, int records) {
      response->set_found(records > 0);
      reactor->Finish(ToGrpcStatus(chunks.status()));
    });
    return reactor;
  }

  grpc::ServerUnaryReactor* PurgeTenant(Context* context,
                                        const v1::WorkerPurgeTenantRequest* request,
                                        v1::WorkerPurgeTenantResponse* response) override {
    if (!ready_) return Answer(context, NotReady());
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    dispatcher_->Purge(*request, [=](const StatusOr<int>& chunks, int records) {
      response->set_chunks(chunks.value_or(0));
      response->set_conversations(records);
      reactor->Finish(ToGrpcStatus(chunks.status()));
    });
    return reactor;
  }

  grpc::ServerUnaryReactor* OrderAdapters(Context* context, const v1::OrderAdaptersRequest* request,
                                          v1::OrderAdaptersResponse* response) override {
    if (!ready_) return Answer(context, NotReady());
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    dispatcher_->adapters().CarryOut(*request, [=](const StatusOr<v1::AdapterReport>& report) {
      if (report.ok()) *response->mutable_report() = *report;
      reactor->Finish(ToGrpcStatus(report.status()));
    });
    return reactor;
  }

  grpc::ServerWriteReactor<v1::FetchChunkResponse>* FetchChunk(
      Context*, const v1::FetchChunkRequest* request) override {
    if (!ready_) return RefuseStream<v1::FetchChunkResponse>(NotReady());
    return dispatcher_->FetchChunk(*request);
  }

  const WorkerListenOptions options_;
  WorkerMetrics metrics_;
  std::unique_ptr<Dispatcher> dispatcher_;
  std::atomic<bool> ready_ = false;  // Once set, dispatcher_ may be read.
  absl::Mutex drain_mutex_;
  bool is_stopping_ ABSL_GUARDED_BY(drain_mutex_) = false;
  std::unique_ptr<RpcServer> server_;
  std::optional<net::StatusAnswerer> answerer_;
  std::unique_ptr<http::Server> status_page_;
};

}  // namespace

StatusOr<std::unique_ptr<WorkerServer>> WorkerServer::Listen(const WorkerListenOptions& options) {
  auto server = std::make_unique<GrpcWorkerServer>(options);
  RETURN_IF_ERROR(server->Start());
  return server;
}

}  // namespace reprise
