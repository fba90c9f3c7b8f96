#include "scheduler/grpc/services.h"

#include <string_view>

#include "common/rpc/status.h"
#include "reprise/v1/admin.grpc.pb.h"
#include "reprise/v1/inference.grpc.pb.h"
#include "scheduler/tenants/retry_delay.h"

namespace reprise {
namespace {

using Context = grpc::CallbackServerContext;

std::string_view MetadataOf(const Context& context, const char* key) {
  const auto found = context.client_metadata().find(key);
  if (found == context.client_metadata().end()) return {};
  return {found->second.data(), found->second.size()};
}

StatusOr<Caller> CallerOf(const Context& context, const Frontend& frontend) {
  return frontend.Authenticate(MetadataOf(context, "authorization"),
                               MetadataOf(context, "traceparent"));
}

grpc::Status Outcome(Context& context, const Status& status) {
  if (const std::optional<absl::Duration> delay = RetryDelayOf(status)) {
    context.AddTrailingMetadata("grpc-retry-pushback-ms",
                                std::to_string(absl::ToInt64Milliseconds(*delay)));
  }
  return ToGrpcStatus(status);
}

// Answers a unary call with what `handle(caller, done)` passes to `done`.
template <typename Response, typename Handle>
grpc::ServerUnaryReactor* Answer(Context* context, const Frontend& frontend, Response* response,
                                 const Handle& handle) {
  grpc::ServerUnaryReactor* const reactor = context->DefaultReactor();
  const Frontend::Callback<Response> done = [=](StatusOr<Response> result) {
    if (result.ok()) *response = std::move(*result);
    reactor->Finish(Outcome(*context, result.status()));
  };
  if (const StatusOr<Caller> caller = CallerOf(*context, frontend); caller.ok()) {
    handle(*caller, done);
  } else {
    done(caller.status());
  }
  return reactor;
}

// Reads a message from the reply's stream, writes it, and only then reads the next.
class GenerateReactor final : public grpc::ServerWriteReactor<v1::GenerateResponse> {
 public:
  GenerateReactor(Context& context, Frontend& frontend, const v1::GenerateRequest& request)
      : context_(context) {
    const StatusOr<Caller> caller = CallerOf(context, frontend);
    if (!caller.ok()) {
      Finish(Outcome(context, caller.status()));
      return;
    }
    stream_ = frontend.Generate(*caller, request, [&context, life = life_] {
      absl::MutexLock lock(&life->mutex);
      if (!life->is_over) context.TryCancel();
    });
    ReadNext();
  }

 private:
  // The stream may report a stall just as the call ends.
  struct Life {
    absl::Mutex mutex;
    bool is_over ABSL_GUARDED_BY(mutex) = false;
  };

  void ReadNext() {
    stream_->Read([this](StatusOr<v1::GenerateResponse> next) {
      if (!next.ok()) return Finish(Outcome(context_, next.status()));
      message_ = *std::move(next);
      if (!message_.has_finish()) return StartWrite(&message_);
      StartWriteAndFinish(&message_, {}, grpc::Status::OK);
    });
  }

  void OnWriteDone(bool ok) override {
    if (!ok) stream_->Cancel();
    ReadNext();
  }

  void OnCancel() override {
    if (stream_ != nullptr) stream_->Cancel();
  }

  void OnDone() override {
    {
      absl::MutexLock lock(&life_->mutex);
      life_->is_over = true;
    }
    delete this;
  }

  Context& context_;
  const std::shared_ptr<Life> life_ = std::make_shared<Life>();
  std::shared_ptr<ReplyStream> stream_;
  v1::GenerateResponse message_;
};

class InferenceService final : public v1::Inference::CallbackService {
 public:
  explicit InferenceService(Frontend& frontend) : frontend_(frontend) {}

  grpc::ServerWriteReactor<v1::GenerateResponse>* Generate(
      Context* context, const v1::GenerateRequest* request) override {
    return new GenerateReactor(*context, frontend_, *request);  // It deletes itself.
  }

  grpc::ServerUnaryReactor* Tokenize(Context* context, const v1::TokenizeRequest* request,
                                     v1::TokenizeResponse* response) override {
    return Answer(context, frontend_, response, [&](const Caller& caller, const auto& done) {
      frontend_.Tokenize(caller, *request, done);
    });
  }

  grpc::ServerUnaryReactor* ListModels(Context* context, const v1::ListModelsRequest*,
                                       v1::ListModelsResponse* response) override {
    return Answer(context, frontend_, response,
                  [&](const Caller&, const auto& done) { done(frontend_.ListModels()); });
  }

  grpc::ServerUnaryReactor* GetConversation(Context* context,
                                            const v1::GetConversationRequest* request,
                                            v1::GetConversationResponse* response) override {
    return Answer(context, frontend_, response, [&](const Caller& caller, const auto& done) {
      done(frontend_.GetConversation(caller, request->conversation_id()));
    });
  }

  grpc::ServerUnaryReactor* DeleteConversation(Context* context,
                                               const v1::DeleteConversationRequest* request,
                                               v1::DeleteConversationResponse* response) override {
    return Answer(context, frontend_, response, [&](const Caller& caller, const auto& done) {
      frontend_.DeleteConversation(caller, request->conversation_id(), done);
    });
  }

 private:
  Frontend& frontend_;
};

class AdminService final : public v1::Admin::CallbackService {
 public:
  AdminService(const Frontend& frontend, Administration& administration)
      : frontend_(frontend), administration_(administration) {}

  grpc::ServerUnaryReactor* ListWorkers(Context* context, const v1::ListWorkersRequest*,
                                        v1::ListWorkersResponse* response) override {
    return Answer(context, frontend_, response, [&](const Caller& caller, const auto& done) {
      done(administration_.ListWorkers(caller));
    });
  }

  grpc::ServerUnaryReactor* DrainWorker(Context* context, const v1::DrainWorkerRequest* request,
                                        v1::DrainWorkerResponse* response) override {
    return Answer(context, frontend_, response, [&](const Caller& caller, const auto& done) {
      administration_.DrainWorker(caller, request->worker(), done);
    });
  }

  grpc::ServerUnaryReactor* PurgeTenant(Context* context, const v1::PurgeTenantRequest* request,
                                        v1::PurgeTenantResponse* response) override {
    return Answer(context, frontend_, response, [&](const Caller& caller, const auto& done) {
      administration_.PurgeTenant(caller, request->tenant(), done);
    });
  }

 private:
  const Frontend& frontend_;
  Administration& administration_;
};

}  // namespace

GrpcServices::GrpcServices(Frontend& frontend, Administration& administration)
    : inference_(std::make_unique<InferenceService>(frontend)),
      admin_(std::make_unique<AdminService>(frontend, administration)) {}

GrpcServices::~GrpcServices() = default;

std::vector<RpcServer::NamedService> GrpcServices::list() const {
  return {{.name = v1::Inference::service_full_name(), .service = inference_.get()},
          {.name = v1::Admin::service_full_name(), .service = admin_.get()}};
}

}  // namespace reprise
