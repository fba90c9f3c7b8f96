#include "scheduler/frontend.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "scheduler/core.h"
#include "scheduler/fleet/broadcast.h"
#include "scheduler/request/generation.h"
#include "scheduler/request/resolve.h"

namespace reprise {
namespace {

// The second field of a W3C traceparent, "00-TRACE-PARENT-FLAGS". Empty if it is malformed.
std::string TraceIdOf(std::string_view traceparent) {
  constexpr size_t kBegin = 3;
  constexpr size_t kDigits = 32;
  constexpr size_t kWholeSize = 55;
  if (traceparent.size() < kWholeSize || traceparent[kBegin - 1] != '-' ||
      traceparent[kBegin + kDigits] != '-') {
    return "";
  }
  const std::string_view id = traceparent.substr(kBegin, kDigits);
  const bool is_valid = id.find_first_not_of("0123456789abcdef") == std::string_view::npos &&
                        id.find_first_not_of('0') != std::string_view::npos;
  return is_valid ? std::string(id) : "";
}

StatusOr<v1::TokenizeResponse> TokenizeNow(Core& core, const std::string& tenant,
                                           const v1::TokenizeRequest& request) {
  if (request.prompt_case() == v1::TokenizeRequest::PROMPT_NOT_SET) {
    return InvalidArgument("the request has no prompt: set chat or text");
  }
  ASSIGN_OR_RETURN(const Target target,
                   core.Select({.model = request.model(),
                                .fingerprint = request.fingerprint(),
                                .tenant = tenant,
                                .affinity = [&] { return StableHash(tenant); }}));
  ASSIGN_OR_RETURN(const absl::CivilDay date, core.prompts.DateOf(request.template_date()));
  ASSIGN_OR_RETURN(Prompt prompt,
                   request.has_chat()
                       ? core.prompts.FromChat(request.chat(), date, *target.model, tenant)
                       : core.prompts.FromText(request.text(), *target.model, tenant));
  v1::TokenizeResponse response;
  response.set_prompt(std::move(prompt.text));
  response.set_template_date(prompt.template_date);
  response.mutable_tokens()->Assign(prompt.tokens.begin(), prompt.tokens.end());
  return response;
}

Status CheckConversationId(std::string_view id) {
  return id.empty() ? InvalidArgument("conversation_id is empty")
                    : CheckName("conversation_id", id);
}

Status MayKeepConversation(std::string_view worker) {
  return Unavailable("the worker {} may still have the conversation; try again", worker);
}

Status NoSuchConversation(std::string_view id) {
  return NotFound("there is no conversation \"{}\"", id);
}

}  // namespace

StatusOr<Caller> Frontend::Authenticate(std::string_view authorization,
                                        std::string_view traceparent) const {
  StatusOr<Caller> caller = core_.tenants.Authenticate(authorization);
  if (caller.ok()) {
    caller->trace_id = TraceIdOf(traceparent);
  } else {
    core_.metrics.CountUnauthenticated();
  }
  return caller;
}

StatusOr<Caller> Frontend::Confirm(const Caller& caller) const {
  StatusOr<Caller> confirmed = core_.tenants.Confirm(caller);
  if (!confirmed.ok()) core_.metrics.CountUnauthenticated();
  return confirmed;
}

std::shared_ptr<ReplyStream> Frontend::Generate(const Caller& caller, v1::GenerateRequest request,
                                                std::function<void()> on_stalled) {
  auto stream =
      std::make_shared<ReplyStream>(core_.options.limits.max_unread_bytes, std::move(on_stalled));
  std::make_shared<Generation>(core_, caller, std::move(request), stream)->Start();
  return stream;
}

void Frontend::Tokenize(const Caller& caller, v1::TokenizeRequest request,
                        Callback<v1::TokenizeResponse> done) {
  const size_t bytes = request.SpaceUsedLong();
  auto admitted = core_.quotas.Admit(*caller.tenant, bytes, absl::Now());
  if (!admitted.ok()) return done(admitted.status());
  Offload(
      caller, bytes,
      [&core = core_, tenant = caller.tenant, request = std::move(request), done = std::move(done),
       pass = std::shared_ptr<Quotas::Pass>(*std::move(admitted))]() mutable {
        StatusOr<v1::TokenizeResponse> response = TokenizeNow(core, tenant->name, request);
        pass.reset();
        done(std::move(response));
      });
}

v1::ListModelsResponse Frontend::ListModels() const {
  v1::ListModelsResponse response;
  for (const Target& target : core_.fleet.Targets()) {
    const PromptBuilder* const prompts = target.model->prompts.get();
    v1::ModelInfo& model = *response.add_models();
    model.set_name(target.name);
    model.set_fingerprint(target.fingerprint);
    model.set_max_context(target.max_context);
    model.set_vocabulary(target.model->vocabulary);
    if (!target.chunk_sizes.empty()) model.set_chunk_tokens(std::ranges::min(target.chunk_sizes));
    model.set_workers(target.workers);
    model.set_accepts_text(prompts != nullptr);
    model.set_accepts_chat(prompts != nullptr && prompts->accepts_chat());
  }
  return response;
}

bool Frontend::CachesPrompts(const v1::Start& start) const {
  const StatusOr<Target> target =
      core_.fleet.Select({.model = start.model(), .fingerprint = start.fingerprint()});
  return target.ok() && !target->chunk_sizes.empty();
}

StatusOr<v1::GetConversationResponse> Frontend::GetConversation(
    const Caller& caller, const std::string& conversation_id) const {
  RETURN_IF_ERROR(CheckConversationId(conversation_id));
  auto found = core_.fleet.FindConversation(caller.tenant->name, conversation_id);
  if (!found) return NoSuchConversation(conversation_id);
  return *std::move(found);
}

void Frontend::DeleteConversation(const Caller& caller, const std::string& conversation_id,
                                  Callback<v1::DeleteConversationResponse> done) {
  if (const Status status = CheckConversationId(conversation_id); !status.ok()) return done(status);
  v1::WorkerDeleteConversationRequest request;
  request.set_tenant(caller.tenant->name);
  request.set_conversation_id(conversation_id);
  core_.fleet.ForgetConversation(request.tenant(), conversation_id);
  // Earlier turns may have left records on any worker, also on one that cannot be asked now.
  Status outcome;
  std::vector<std::shared_ptr<WorkerLink>> links = core_.discovery.links();
  std::erase_if(links, [&](const auto& link) {
    if (link->status().state() != v1::WORKER_STATE_UNREACHABLE) return false;
    outcome = MayKeepConversation(link->address());
    return true;
  });
  Broadcast(links, &WorkerClient::DeleteConversation, request,
            [&fleet = core_.fleet, request, outcome, done = std::move(done)](const auto& answers) {
              fleet.ForgetConversation(request.tenant(), request.conversation_id());
              bool found = false;
              for (const auto& [address, response] : answers) {
                if (!response.ok()) return done(MayKeepConversation(address));
                found = found || response->found();
              }
              if (!outcome.ok()) return done(outcome);
              if (!found) return done(NoSuchConversation(request.conversation_id()));
              done(v1::DeleteConversationResponse());
            });
}

void Frontend::Offload(const Caller& caller, size_t bytes, std::function<void()> work) {
  core_.executor.Post(*caller.tenant, 0, bytes, std::move(work));
}

bool Frontend::alive() const { return core_.alive(); }
bool Frontend::ready() const { return core_.ready(); }

std::string Frontend::MetricsText() const {
  return core_.metrics.Text(core_.ListWorkers(), core_.ready());
}

}  // namespace reprise
