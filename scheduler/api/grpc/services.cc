#include "scheduler/api/grpc/services.h"

#include <type_traits>
#include <utility>

#include "scheduler/api/grpc/read_message.h"
#include "scheduler/api/grpc/wire.h"

namespace reprise::rpc {
namespace {

// A larger request is parsed in its tenant's turn, off the thread that other connections share.
constexpr size_t kMostBytesParsedAtOnce = 16 << 10;

void Refuse(const Gate& gate, const Caller& caller, const CallPointer& call, const Status& error) {
  gate.NoteRefusal(caller, error);
  call->Finish(error);
}

// Reads a message from the reply's stream, writes it, and only then reads the next.
void Relay(const std::shared_ptr<ReplyStream>& stream, const CallPointer& call) {
  stream->Read([stream, call](const StatusOr<v1::GenerateResponse>& next) {
    if (!next.ok()) return call->Post([call, error = next.status()] { call->Finish(error); });
    call->Post([stream, call, framed = Frame(*next), is_last = next->has_finish()]() mutable {
      if (!is_last) return call->Write(std::move(framed), [stream, call] { Relay(stream, call); });
      call->Write(std::move(framed));
      call->Finish(OkStatus());
    });
  });
}

}  // namespace

template <typename Request, typename Handle>
void Services::Add(const std::string& path, Handle handle) {
  methods_[path] = [&gate = gate_, handle](const Exchange& exchange, const std::string& bytes) {
    Request request;
    const Status read = ReadMessage(bytes, request);
    exchange.call->Post([&gate, handle, exchange, read, request = std::move(request)]() mutable {
      exchange.share->ForceSize(0);  // From here on the request path counts it.
      if (!read.ok()) return Refuse(gate, exchange.caller, exchange.call, read);
      if (exchange.call->is_open()) handle(exchange, std::move(request));
    });
  };
}

template <typename Request, typename Response, typename Handle>
void Services::AddUnary(const std::string& path, Handle handle) {
  Add<Request>(path, [handle](const Exchange& exchange, Request&& request) {
    const Frontend::Callback<Response> done = [exchange](const StatusOr<Response>& result) {
      std::string framed = result.ok() ? Frame(*result) : "";
      const Status status = result.ok() ? exchange.share->Resize(framed.size()) : result.status();
      exchange.call->Post([call = exchange.call, status, framed = std::move(framed)]() mutable {
        if (status.ok()) call->Write(std::move(framed));
        call->Finish(status);
      });
    };
    const auto start = [&] { return handle(exchange.caller, std::move(request), done); };
    if constexpr (std::is_void_v<decltype(start())>) {
      start();
    } else {
      exchange.call->OnEnd([cancel = start(), share = exchange.share] { cancel(); });
    }
  });
}

Services::Services(const Gate& gate, Frontend& frontend, Administration& administration,
                   size_t max_request_bytes)
    : gate_(gate), max_request_bytes_(max_request_bytes) {
  Add<v1::GenerateRequest>(
      "/reprise.v1.Inference/Generate", [&](const Exchange& exchange, v1::GenerateRequest request) {
        const auto on_stalled = [weak = std::weak_ptr(exchange.call)] {
          if (const CallPointer call = weak.lock()) call->Post([call] { call->Reset(); });
        };
        const auto stream = frontend.Generate(exchange.caller, std::move(request), on_stalled);
        exchange.call->OnEnd([stream, share = exchange.share] { stream->Cancel(); });
        Relay(stream, exchange.call);
      });
  AddUnary<v1::ScoreRequest, v1::ScoreResponse>("/reprise.v1.Inference/Score",
                                                std::bind_front(&Frontend::Score, &frontend));
  AddUnary<v1::ReplayRequest, v1::ReplayResponse>("/reprise.v1.Inference/Replay",
                                                  std::bind_front(&Frontend::Replay, &frontend));
  AddUnary<v1::TokenizeRequest, v1::TokenizeResponse>(
      "/reprise.v1.Inference/Tokenize", [&](const Caller& caller, auto request, const auto& done) {
        frontend.Tokenize(caller, std::move(request), done);
      });
  AddUnary<v1::DetokenizeRequest, v1::DetokenizeResponse>(
      "/reprise.v1.Inference/Detokenize",
      [&](const Caller& caller, auto request, const auto& done) {
        frontend.Detokenize(caller, std::move(request), done);
      });
  AddUnary<v1::ListModelsRequest, v1::ListModelsResponse>(
      "/reprise.v1.Inference/ListModels", [&](const Caller& caller, const auto&, const auto& done) {
        done(frontend.ListModels(caller));
      });
  AddUnary<v1::GetConversationRequest, v1::GetConversationResponse>(
      "/reprise.v1.Inference/GetConversation",
      [&](const Caller& caller, const auto& request, const auto& done) {
        done(frontend.GetConversation(caller, request.conversation_id()));
      });
  AddUnary<v1::DeleteConversationRequest, v1::DeleteConversationResponse>(
      "/reprise.v1.Inference/DeleteConversation",
      [&](const Caller& caller, const auto& request, const auto& done) {
        frontend.DeleteConversation(caller, request.conversation_id(), done);
      });

  AddUnary<v1::ListWorkersRequest, v1::ListWorkersResponse>(
      "/reprise.v1.Admin/ListWorkers", [&](const Caller& caller, const auto&, const auto& done) {
        done(administration.ListWorkers(caller));
      });
  AddUnary<v1::DrainWorkerRequest, v1::DrainWorkerResponse>(
      "/reprise.v1.Admin/DrainWorker",
      [&](const Caller& caller, const auto& request, const auto& done) {
        administration.DrainWorker(caller, request.worker(), done);
      });
  AddUnary<v1::UndrainWorkerRequest, v1::UndrainWorkerResponse>(
      "/reprise.v1.Admin/UndrainWorker",
      [&](const Caller& caller, const auto& request, const auto& done) {
        administration.UndrainWorker(caller, request.worker(), done);
      });
  AddUnary<v1::PurgeTenantRequest, v1::PurgeTenantResponse>(
      "/reprise.v1.Admin/PurgeTenant",
      [&](const Caller& caller, const auto& request, const auto& done) {
        administration.PurgeTenant(caller, request.tenant(), done);
      });
  AddUnary<v1::LoadAdapterRequest, v1::LoadAdapterResponse>(
      "/reprise.v1.Admin/LoadAdapter",
      [&](const Caller& caller, const auto& request, const auto& done) {
        administration.LoadAdapter(caller, request, done);
      });
  AddUnary<v1::UnloadAdapterRequest, v1::UnloadAdapterResponse>(
      "/reprise.v1.Admin/UnloadAdapter",
      [&](const Caller& caller, const auto& request, const auto& done) {
        administration.UnloadAdapter(caller, request.name(), done);
      });
}

void Services::Serve(const CallPointer& call, const CallHead& head) const {
  const auto method = methods_.find(head.path);
  if (method == methods_.end()) return call->Finish(Unimplemented("there is no such method"));
  const StatusOr<Caller> caller =
      gate_.Authenticate(head.authorization, head.traceparent, head.request_id);
  if (!caller.ok()) return call->Finish(caller.status());
  call->SetLateMetadata(
      [&gate = gate_, tenant = caller->tenant] { return gate.RateHeaders(*tenant); });
  const auto share = gate_.Admit(*caller, *call);
  if (!share.ok()) return Refuse(gate_, *caller, call, share.status());
  call->OnEnd([kept = *share] {});

  // The method is copied, since the request path's threads may outlive these services.
  const auto on_message = [this, parse = method->second, call, opener = *caller,
                           share = *share](std::string bytes) {
    const StatusOr<Caller> confirmed = gate_.Confirm(opener);
    if (!confirmed.ok()) return Refuse(gate_, opener, call, confirmed.status());
    const Exchange exchange = {call, *confirmed, share};
    const size_t size = bytes.size();
    if (size <= kMostBytesParsedAtOnce) return parse(exchange, bytes);
    gate_.Offload(exchange.caller, size,
                  [parse, exchange, bytes = std::move(bytes)] { parse(exchange, bytes); });
  };
  call->Read({.max_bytes = max_request_bytes_,
              .admit = std::bind_front(&BufferBudget::Share::Resize, *share),
              .on_message = on_message,
              .on_refusal = std::bind_front(&Gate::NoteRefusal, &gate_, *caller)});
}

}  // namespace reprise::rpc
