#include "scheduler/service/frontend.h"

#include <algorithm>
#include <tuple>
#include <vector>

#include "absl/time/clock.h"
#include "common/base/fault.h"
#include "common/text/stream_decoder.h"
#include "scheduler/fleet/broadcast.h"
#include "scheduler/fleet/discovery.h"
#include "scheduler/request/generation.h"
#include "scheduler/request/request_path.h"
#include "scheduler/request/resolve.h"
#include "scheduler/service/score_call.h"

namespace reprise {
namespace {

// A model that has a tokenizer.
template <typename Request>
StatusOr<Target> TargetOfText(const RequestPath& path, const Tenant& tenant,
                              const Request& request) {
  ASSIGN_OR_RETURN(Target target, path.Select({.model = request.model(),
                                               .fingerprint = request.fingerprint(),
                                               .tenant = tenant.name,
                                               .affinity = [&] { return StableHash(tenant.name); },
                                               .limited_by = &tenant}));
  if (target.model->prompts != nullptr) return target;
  return InvalidArgument("the model has no tokenizer.json, so its prompts must be token ids");
}

StatusOr<Prompt> PromptOf(const RequestPath& path, const std::string& tenant,
                          const ServedModel& model, const v1::TokenizeRequest& request) {
  ASSIGN_OR_RETURN(const absl::CivilDay date, path.prompts.DateOf(request.template_date()));
  if (request.has_chat()) {
    if (!request.add_special_tokens()) {
      return path.prompts.FromChat(request.chat(), date, model, tenant);
    }
    return BadField("add_special_tokens", "is true, but in a chat the template places them");
  }
  if (!request.has_add_special_tokens() || request.add_special_tokens()) {
    return path.prompts.FromText(request.text(), model, tenant);
  }
  ASSIGN_OR_RETURN(std::vector<TokenId> tokens, model.prompts->tokenizer().Encode(request.text()));
  return Prompt{.text = request.text(), .tokens = std::move(tokens)};
}

StatusOr<v1::TokenizeResponse> Answer(const RequestPath& path, const Tenant& tenant,
                                      const v1::TokenizeRequest& request) {
  if (request.prompt_case() == v1::TokenizeRequest::PROMPT_NOT_SET) {
    return InvalidArgument("the request has no prompt: set chat or text");
  }
  ASSIGN_OR_RETURN(const Target target, TargetOfText(path, tenant, request));
  ASSIGN_OR_RETURN(Prompt prompt, PromptOf(path, tenant.name, *target.model, request));
  v1::TokenizeResponse response;
  response.set_prompt(std::move(prompt.text));
  response.set_template_date(prompt.template_date);
  response.mutable_tokens()->Assign(prompt.tokens.begin(), prompt.tokens.end());
  response.set_max_context(target.max_context);
  return response;
}

StatusOr<v1::DetokenizeResponse> Answer(const RequestPath& path, const Tenant& tenant,
                                        const v1::DetokenizeRequest& request) {
  ASSIGN_OR_RETURN(const Target target, TargetOfText(path, tenant, request));
  const ServedModel& model = *target.model;
  StreamDecoder decoder(model.prompts->tokenizer(), /*keep_special=*/true);
  std::string text;
  for (const TokenId id : request.tokens()) {
    if (id < 0 || id >= model.vocabulary) {
      return BadField("tokens", "has the id {}; the model's run from 0 to {}", id,
                      model.vocabulary - 1);
    }
    text += decoder.Push(id);
    if (std::ssize(text) > path.limits.max_request_bytes) {
      return ResourceExhausted("the text is over the limit of {} bytes",
                               path.limits.max_request_bytes);
    }
  }
  v1::DetokenizeResponse response;
  response.set_prompt(std::move(text) + decoder.Finish());
  return response;
}

// Within the tenant's quotas, on the threads that build prompts.
template <typename Request, typename Response>
void AnswerInTurn(const RequestPath& path, const Caller& caller, Request request,
                  Frontend::Callback<Response> done) {
  const auto answer = [&path, caller, done = std::move(done)](StatusOr<Response> response) {
    if (!response.ok()) path.log.NoteRefusal(caller, response.status());
    done(std::move(response));
  };
  auto admit = [&path, tenant = caller.tenant, request = std::move(request), answer]() mutable {
    const size_t bytes = request.SpaceUsedLong();
    auto admitted = path.quotas.Admit(*tenant, bytes, absl::Now());
    if (!admitted.ok()) return answer(admitted.status());
    path.executor.Post(*tenant, 0, bytes,
                       [&path, tenant, request = std::move(request), answer,
                        pass = std::shared_ptr<Quotas::Pass>(*std::move(admitted))]() mutable {
                         StatusOr<Response> response = Answer(path, *tenant, request);
                         pass.reset();
                         answer(std::move(response));
                       });
  };
  path.quotas.WhenCurrent(*caller.tenant, absl::Now(), {}, std::move(admit));
}

// Most replies have nothing to charge, so a share is open only while one has.
ReplyStream::Charge ChargeTo(BufferBudget& buffers, std::string tenant) {
  return [budget = buffers.shared_from_this(), tenant = std::move(tenant),
          share = std::shared_ptr<BufferBudget::Share>()](size_t bytes) mutable -> Status {
    if (bytes == 0) {
      share.reset();
      return OkStatus();
    }
    if (share == nullptr) {
      ASSIGN_OR_RETURN(share, budget->Open(tenant));
    }
    return share->Resize(bytes);
  };
}

Status CheckConversationId(std::string_view id) {
  return id.empty() ? BadField("conversation_id", "is empty") : CheckName("conversation_id", id);
}

Status MayKeepConversation(std::string_view worker) {
  return Unavailable("the worker {} may still have the conversation; try again", worker);
}

Status NoSuchConversation(std::string_view id) {
  return NotFound("there is no conversation \"{}\"", id);
}

}  // namespace

std::shared_ptr<ReplyStream> Frontend::Generate(const Caller& caller, v1::GenerateRequest request,
                                                std::function<void()> on_stalled) {
  auto stream = std::make_shared<ReplyStream>(path_.limits.max_unread_bytes, std::move(on_stalled),
                                              ChargeTo(path_.buffers, caller.tenant->name));
  std::make_shared<Generation>(path_, caller, std::move(request), stream)->Start();
  return stream;
}

std::function<void()> Frontend::Score(const Caller& caller, v1::ScoreRequest request,
                                      Callback<v1::ScoreResponse> done) {
  return StartScore(path_, *this, caller, std::move(request), std::move(done));
}

std::function<void()> Frontend::Replay(const Caller& caller, v1::ReplayRequest request,
                                       Callback<v1::ReplayResponse> done) {
  return StartReplay(path_, caller, std::move(request), std::move(done));
}

void Frontend::Tokenize(const Caller& caller, v1::TokenizeRequest request,
                        Callback<v1::TokenizeResponse> done) {
  AnswerInTurn(path_, caller, std::move(request), std::move(done));
}

void Frontend::Detokenize(const Caller& caller, v1::DetokenizeRequest request,
                          Callback<v1::DetokenizeResponse> done) {
  AnswerInTurn(path_, caller, std::move(request), std::move(done));
}

void Frontend::NoteRefusal(const Caller& caller, const Status& error) const {
  path_.log.NoteRefusal(caller, error);
}

v1::ListModelsResponse Frontend::ListModels(const Caller& caller) const {
  v1::ListModelsResponse response;
  for (const Target& target : path_.fleet.Targets()) {
    if (!target.IsOpenTo(*caller.tenant)) continue;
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
    if (!target.adapter.empty()) model.set_adapter_of(target.base_name);
    model.set_adapter_hash(target.adapter);
    for (const std::string& alias : target.aliases) {
      v1::ModelInfo& entry = *response.add_models() = model;
      entry.set_name(alias);
      entry.set_alias_of(target.name);
    }
  }
  // Programs take the first entry for the model, so adapters come last.
  const auto place = [](const v1::ModelInfo* model) {
    return std::tuple<bool, const std::string&, const std::string&>(
        !model->adapter_of().empty(), model->name(), model->fingerprint());
  };
  std::sort(response.mutable_models()->pointer_begin(), response.mutable_models()->pointer_end(),
            [&](const v1::ModelInfo* a, const v1::ModelInfo* b) { return place(a) < place(b); });
  return response;
}

bool Frontend::CachesPrompts(const v1::Start& start) const {
  const StatusOr<Target> target =
      path_.fleet.Select({.model = start.model(), .fingerprint = start.fingerprint()});
  return target.ok() && !target->chunk_sizes.empty();
}

StatusOr<v1::GetConversationResponse> Frontend::GetConversation(
    const Caller& caller, const std::string& conversation_id) const {
  RETURN_IF_ERROR(CheckConversationId(conversation_id));
  auto found = path_.fleet.FindConversation(caller.tenant->name, conversation_id);
  if (!found) return NoSuchConversation(conversation_id);
  return *std::move(found);
}

void Frontend::DeleteConversation(const Caller& caller, const std::string& conversation_id,
                                  Callback<v1::DeleteConversationResponse> done) {
  if (const Status status = CheckConversationId(conversation_id); !status.ok()) return done(status);
  v1::WorkerDeleteConversationRequest request;
  request.set_tenant(caller.tenant->name);
  request.set_conversation_id(conversation_id);
  path_.fleet.ForgetConversation(request.tenant(), conversation_id);
  // Earlier turns may have left records on any worker, also on one that cannot be asked now.
  Status outcome;
  std::vector<std::shared_ptr<WorkerLink>> links = discovery_.links();
  std::erase_if(links, [&](const auto& link) {
    if (link->status().state() != v1::WORKER_STATE_UNREACHABLE) return false;
    outcome = MayKeepConversation(link->address());
    return true;
  });
  Broadcast(links, &WorkerClient::DeleteConversation, request,
            [&fleet = path_.fleet, request, outcome, done = std::move(done)](const auto& answers) {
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

}  // namespace reprise
