#include "scheduler/grpc/services.h"

#include <string_view>

#include "common/rpc/status.h"
#include "reprise/v1/admin.grpc.pb.h"
#include "reprise/v1/inference.grpc.pb.h"
#include "scheduler/grpc/read_message.h"
#include "scheduler/tenants/retry_delay.h"

namespace reprise {
namespace {

using Context = grpc::CallbackServerContext;
// Methods take their requests unparsed, so that no parsing comes before the key and ReadMessage.
using Bytes = grpc::ByteBuffer;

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

template <typename Request>
StatusOr<Request> Decode(const Bytes& bytes) {
  grpc::Slice whole;
  RETURN_IF_ERROR(FromGrpcStatus(bytes.DumpToSingleSlice(&whole)));
  Request request;
  RETURN_IF_ERROR(
      ReadMessage({reinterpret_cast<const char*>(whole.begin()), whole.size()}, request));
  return request;
}

Bytes Encode(const google::protobuf::Message& message) {
  const grpc::Slice whole(message.SerializeAsString());
  return {&whole, 1};
}

// Answers a unary call with what `handle(caller, request, done)` passes to `done`.
template <typename Request, typename Response, typename Handle>
grpc::ServerUnaryReactor* Answer(Context* context, const Frontend& frontend, const Bytes& in,
                                 Bytes* out, const Handle& handle) {
  grpc::ServerUnaryReactor* const reactor = context->DefaultReactor();
  const Frontend::Callback<Response> done = [=](const StatusOr<Response>& result) {
    if (result.ok()) *out = Encode(*result);
    reactor->Finish(Outcome(*context, result.status()));
  };
  const StatusOr<Caller> caller = CallerOf(*context, frontend);
  StatusOr<Request> request = caller.ok() ? Decode<Request>(in) : caller.status();
  if (request.ok()) {
    handle(*caller, *std::move(request), done);
  } else {
    done(request.status());
  }
  return reactor;
}

// Reads a message from the reply's stream, writes it, and only then reads the next.
class GenerateReactor final : public grpc::ServerWriteReactor<Bytes> {
 public:
  GenerateReactor(Context& context, Frontend& frontend, const Bytes& in) : context_(context) {
    const StatusOr<Caller> caller = CallerOf(context, frontend);
    StatusOr<v1::GenerateRequest> request =
        caller.ok() ? Decode<v1::GenerateRequest>(in) : caller.status();
    if (!request.ok()) {
      Finish(Outcome(context, request.status()));
      return;
    }
    stream_ = frontend.Generate(*caller, *std::move(request), [&context, life = life_] {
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
    stream_->Read([this](const StatusOr<v1::GenerateResponse>& next) {
      if (!next.ok()) return Finish(Outcome(context_, next.status()));
      message_ = Encode(*next);
      if (!next->has_finish()) return StartWrite(&message_);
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
  Bytes message_;
};

using RawInference = v1::Inference::WithRawCallbackMethod_Generate<
    v1::Inference::WithRawCallbackMethod_Tokenize<v1::Inference::WithRawCallbackMethod_ListModels<
        v1::Inference::WithRawCallbackMethod_GetConversation<
            v1::Inference::WithRawCallbackMethod_DeleteConversation<v1::Inference::Service>>>>>;

class InferenceService final : public RawInference {
 public:
  explicit InferenceService(Frontend& frontend) : frontend_(frontend) {}

  grpc::ServerWriteReactor<Bytes>* Generate(Context* context, const Bytes* in) override {
    return new GenerateReactor(*context, frontend_, *in);  // It deletes itself.
  }

  grpc::ServerUnaryReactor* Tokenize(Context* context, const Bytes* in, Bytes* out) override {
    return Answer<v1::TokenizeRequest, v1::TokenizeResponse>(
        context, frontend_, *in, out, [&](const Caller& caller, auto request, const auto& done) {
          frontend_.Tokenize(caller, std::move(request), done);
        });
  }

  grpc::ServerUnaryReactor* ListModels(Context* context, const Bytes* in, Bytes* out) override {
    return Answer<v1::ListModelsRequest, v1::ListModelsResponse>(
        context, frontend_, *in, out,
        [&](const Caller&, const auto&, const auto& done) { done(frontend_.ListModels()); });
  }

  grpc::ServerUnaryReactor* GetConversation(Context* context, const Bytes* in,
                                            Bytes* out) override {
    return Answer<v1::GetConversationRequest, v1::GetConversationResponse>(
        context, frontend_, *in, out,
        [&](const Caller& caller, const auto& request, const auto& done) {
          done(frontend_.GetConversation(caller, request.conversation_id()));
        });
  }

  grpc::ServerUnaryReactor* DeleteConversation(Context* context, const Bytes* in,
                                               Bytes* out) override {
    return Answer<v1::DeleteConversationRequest, v1::DeleteConversationResponse>(
        context, frontend_, *in, out,
        [&](const Caller& caller, const auto& request, const auto& done) {
          frontend_.DeleteConversation(caller, request.conversation_id(), done);
        });
  }

 private:
  Frontend& frontend_;
};

using RawAdmin =
    v1::Admin::WithRawCallbackMethod_ListWorkers<v1::Admin::WithRawCallbackMethod_DrainWorker<
        v1::Admin::WithRawCallbackMethod_PurgeTenant<v1::Admin::Service>>>;

class AdminService final : public RawAdmin {
 public:
  AdminService(const Frontend& frontend, Administration& administration)
      : frontend_(frontend), administration_(administration) {}

  grpc::ServerUnaryReactor* ListWorkers(Context* context, const Bytes* in, Bytes* out) override {
    return Answer<v1::ListWorkersRequest, v1::ListWorkersResponse>(
        context, frontend_, *in, out, [&](const Caller& caller, const auto&, const auto& done) {
          done(administration_.ListWorkers(caller));
        });
  }

  grpc::ServerUnaryReactor* DrainWorker(Context* context, const Bytes* in, Bytes* out) override {
    return Answer<v1::DrainWorkerRequest, v1::DrainWorkerResponse>(
        context, frontend_, *in, out,
        [&](const Caller& caller, const auto& request, const auto& done) {
          administration_.DrainWorker(caller, request.worker(), done);
        });
  }

  grpc::ServerUnaryReactor* PurgeTenant(Context* context, const Bytes* in, Bytes* out) override {
    return Answer<v1::PurgeTenantRequest, v1::PurgeTenantResponse>(
        context, frontend_, *in, out,
        [&](const Caller& caller, const auto& request, const auto& done) {
          administration_.PurgeTenant(caller, request.tenant(), done);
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
