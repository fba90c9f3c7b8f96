#include "scheduler/request/resolve.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "common/base/fault.h"
#include "common/text/stream_decoder.h"
#include "scheduler/request/random_bits.h"

namespace reprise {
namespace {

// inference.proto states these.
constexpr size_t kMaxNameBytes = 256;
constexpr size_t kMaxStopBytes = 4096;
constexpr int kMaxStopIds = 1024;
constexpr int kMaxBiases = 1024;
constexpr std::string_view kInMemory = "in_memory";
constexpr float kLeastTemperature = 1e-6F;

template <typename T>
Status CheckRange(std::string_view field, T value, T least,
                  T most = std::numeric_limits<T>::max()) {
  if (value >= least && value <= most) return OkStatus();
  if (most == std::numeric_limits<T>::max()) {
    return BadField(field, "is {}; it must be a finite number, at least {}", value, least);
  }
  return BadField(field, "is {}; it must be from {} to {}", value, least, most);
}

Status CheckLength(std::string_view field, size_t length, size_t most, std::string_view unit) {
  if (length <= most) return OkStatus();
  return BadField(field, "has {} {}; the limit is {}", length, unit, most);
}

Status CheckSampling(const v1::Sampling& sampling) {
  RETURN_IF_ERROR(CheckRange("temperature", sampling.temperature(), 0.0F));
  RETURN_IF_ERROR(CheckRange("top_k", sampling.top_k(), -1));
  RETURN_IF_ERROR(CheckRange("top_p", sampling.top_p(), 0.0F, 1.0F));
  RETURN_IF_ERROR(CheckRange("min_p", sampling.min_p(), 0.0F, 1.0F));
  if (sampling.has_repetition_penalty()) {
    RETURN_IF_ERROR(CheckRange("repetition_penalty", sampling.repetition_penalty(), 0.01F, 100.0F));
  }
  RETURN_IF_ERROR(CheckRange("presence_penalty", sampling.presence_penalty(), -2.0F, 2.0F));
  RETURN_IF_ERROR(CheckRange("frequency_penalty", sampling.frequency_penalty(), -2.0F, 2.0F));
  RETURN_IF_ERROR(CheckLength("logit_bias", sampling.logit_bias_size(), kMaxBiases, "entries"));
  for (const auto& [id, bias] : sampling.logit_bias()) {
    RETURN_IF_ERROR(CheckRange(fmt::format("logit_bias[{}]", id), bias, -100.0F, 100.0F));
  }
  return OkStatus();
}

Status CheckStops(const v1::GenerateRequest& request, const RequestLimits& limits) {
  RETURN_IF_ERROR(CheckLength("stop", request.stop_size(), limits.max_stop_strings, "strings"));
  for (int i = 0; i < request.stop_size(); ++i) {
    const std::string field = fmt::format("stop[{}]", i);
    if (request.stop(i).empty()) return BadField(field, "is empty");
    RETURN_IF_ERROR(CheckLength(field, request.stop(i).size(), kMaxStopBytes, "bytes"));
  }
  return CheckLength("stop_token_ids", request.stop_token_ids_size(), kMaxStopIds, "ids");
}

Status CheckLengths(const v1::GenerateRequest& request) {
  const int most =
      request.has_max_tokens() ? request.max_tokens() : std::numeric_limits<int>::max();
  const bool may_only_read = request.echo() || request.has_prompt_logprobs();
  RETURN_IF_ERROR(CheckRange("max_tokens", most, may_only_read ? 0 : 1));
  if (most == 0 && request.receipt()) {
    return BadField("receipt", "is true, but with max_tokens 0 there is no reply");
  }
  RETURN_IF_ERROR(CheckRange("min_tokens", request.min_tokens(), 0, most));
  RETURN_IF_ERROR(CheckRange("truncate_prompt_tokens", request.truncate_prompt_tokens(), -1));
  if (request.has_thinking_token_budget() && !request.has_chat()) {
    return BadField("thinking_token_budget", "is for chats, since no other reply has thinking");
  }
  return CheckRange("thinking_token_budget", request.thinking_token_budget(), 0);
}

Status CheckRetention(std::string_view retention) {
  if (retention.empty() || retention == kInMemory || retention == "24h") return OkStatus();
  return InvalidArgument(R"(prompt_cache_retention must be "{}" or "24h")", kInMemory);
}

Status CheckId(std::string_view field, TokenId id, int vocabulary) {
  if (id >= 0 && id < vocabulary) return OkStatus();
  return BadField(field, "has the token id {}; the model's run from 0 to {}", id, vocabulary - 1);
}

Status CheckIds(const v1::GenerateRequest& request, std::span<const TokenId> prompt,
                int vocabulary) {
  const auto bad =
      std::ranges::find_if(prompt, [&](TokenId id) { return id < 0 || id >= vocabulary; });
  if (bad != prompt.end()) {
    return CheckId(request.has_tokens() ? "tokens.ids" : "the prompt", *bad, vocabulary);
  }
  for (const TokenId id : request.stop_token_ids()) {
    RETURN_IF_ERROR(CheckId("stop_token_ids", id, vocabulary));
  }
  for (const auto& [id, bias] : request.sampling().logit_bias()) {
    RETURN_IF_ERROR(CheckId("logit_bias", id, vocabulary));
  }
  return OkStatus();
}

std::span<const TokenId> Truncated(std::span<const TokenId> prompt,
                                   const v1::GenerateRequest& request, int max_context) {
  int kept = request.truncate_prompt_tokens();
  if (kept == -1) kept = max_context - (request.has_max_tokens() ? request.max_tokens() : 1);
  return kept > 0 && kept < std::ssize(prompt) ? prompt.last(kept) : prompt;
}

void BindReply(const v1::GenerateRequest& request, const ReplyPlan& plan,
               v1::WorkerGenerateRequest& resolved) {
  resolved.set_grammar(plan.grammar);
  resolved.set_min_tokens(std::min(request.min_tokens(), resolved.max_tokens()));
  // A budget that the reply cannot reach asks nothing of the worker.
  if (plan.thinking && request.has_thinking_token_budget() &&
      request.thinking_token_budget() < resolved.max_tokens()) {
    v1::ThinkingBudget& budget = *resolved.mutable_thinking_budget();
    budget.set_begin(plan.thinking->begin);
    budget.add_ends(plan.thinking->end);
    budget.set_tokens(request.thinking_token_budget());
    budget.mutable_closing()->Assign(plan.thinking->closing.begin(), plan.thinking->closing.end());
  }
}

v1::ResolvedSampling ResolveSampling(const v1::Sampling& given,
                                     const GenerationDefaults& defaults) {
  v1::ResolvedSampling sampling;
  const float temperature =
      given.has_temperature() ? given.temperature() : defaults.temperature.value_or(1);
  sampling.set_temperature(temperature < kLeastTemperature ? 0 : temperature);
  sampling.set_top_k(std::max(0, given.has_top_k() ? given.top_k() : defaults.top_k.value_or(0)));
  sampling.set_top_p(given.has_top_p() ? given.top_p() : defaults.top_p.value_or(1));
  sampling.set_min_p(given.has_min_p() ? given.min_p() : defaults.min_p.value_or(0));
  sampling.set_repetition_penalty(given.has_repetition_penalty()
                                      ? given.repetition_penalty()
                                      : defaults.repetition_penalty.value_or(1));
  sampling.set_presence_penalty(given.has_presence_penalty() ? given.presence_penalty()
                                                             : defaults.presence_penalty);
  sampling.set_frequency_penalty(given.has_frequency_penalty() ? given.frequency_penalty()
                                                               : defaults.frequency_penalty);
  // 53 bits survive a trip through JSON.
  sampling.set_seed(given.has_seed() ? given.seed() : SecureRandomBits() >> 11);
  *sampling.mutable_logit_bias() = given.logit_bias();
  return sampling;
}

}  // namespace

Status CheckName(std::string_view field, std::string_view value) {
  return CheckLength(field, value.size(), kMaxNameBytes, "bytes");
}

Status CheckRequest(const v1::GenerateRequest& request, const RequestLimits& limits) {
  if (request.prompt_case() == v1::GenerateRequest::PROMPT_NOT_SET) {
    return InvalidArgument("the request has no prompt: set chat, text or tokens");
  }
  RETURN_IF_ERROR(CheckName("conversation_id", request.conversation_id()));
  RETURN_IF_ERROR(CheckName("cache_salt", request.cache_salt()));
  RETURN_IF_ERROR(CheckRetention(request.prompt_cache_retention()));
  RETURN_IF_ERROR(CheckLengths(request));
  RETURN_IF_ERROR(CheckRange("top_logprobs", request.top_logprobs(), 0, kMostTopLogprobs));
  RETURN_IF_ERROR(CheckRange("prompt_logprobs", request.prompt_logprobs(), 0, kMostTopLogprobs));
  RETURN_IF_ERROR(CheckStops(request, limits));
  return CheckSampling(request.sampling());
}

StatusOr<v1::WorkerGenerateRequest> ResolveRequest(const v1::GenerateRequest& request,
                                                   std::span<const TokenId> prompt,
                                                   const ReplyPlan& plan, const ServedModel& model,
                                                   int max_context) {
  prompt = Truncated(prompt, request, max_context);
  if (prompt.empty()) return InvalidArgument("the prompt has no tokens");
  const bool has_reply = !request.has_max_tokens() || request.max_tokens() > 0;
  if (std::ssize(prompt) + (has_reply ? 1 : 0) > max_context) {
    return WithReason(
        InvalidArgument("the prompt has {} tokens, which leaves no room in a context of {}",
                        prompt.size(), max_context),
        Reason::kContextFull);
  }
  RETURN_IF_ERROR(CheckIds(request, prompt, model.vocabulary));
  if (model.prompts == nullptr && !request.stop().empty()) {
    return BadField("stop", "is set, but the model has no tokenizer: use stop_token_ids");
  }

  v1::WorkerGenerateRequest resolved;
  resolved.mutable_prompt()->Assign(prompt.begin(), prompt.end());
  *resolved.mutable_sampling() = ResolveSampling(request.sampling(), model.defaults);
  resolved.mutable_sampling()->set_choice_index(request.choice_index());
  *resolved.mutable_stop_token_ids() = request.stop_token_ids();
  if (!request.ignore_eos()) {
    resolved.mutable_stop_token_ids()->Add(model.eos_ids.begin(), model.eos_ids.end());
  }
  if (!plan.grammar.empty() && resolved.stop_token_ids().empty()) {
    return BadField("ignore_eos", "leaves no id that could end a reply that is constrained");
  }
  const int room = max_context - static_cast<int>(prompt.size());
  const int by_default = model.defaults.ReplyLimit(static_cast<int>(prompt.size())).value_or(room);
  resolved.set_max_tokens(
      std::min(request.has_max_tokens() ? request.max_tokens() : by_default, room));
  if (request.logprobs() || request.top_logprobs() > 0) {
    resolved.set_top_logprobs(request.top_logprobs());
  }
  if (has_reply) BindReply(request, plan, resolved);
  if (request.has_prompt_logprobs() || !has_reply) {
    resolved.set_score_from(request.has_prompt_logprobs() ? 1 : resolved.prompt_size());
    resolved.set_score_top_logprobs(request.prompt_logprobs());
  }
  resolved.set_priority(request.priority());
  resolved.set_bypass_cache(request.bypass_cache());
  resolved.set_memory_only(request.prompt_cache_retention() == kInMemory);
  resolved.set_cache_salt(request.cache_salt());
  if (!request.bypass_cache()) resolved.set_conversation_id(request.conversation_id());
  return resolved;
}

ReplyReading ReadingOf(const v1::GenerateRequest& request, const ReplyPlan& plan) {
  return {
      .stop = {request.stop().begin(), request.stop().end()},
      .skip_special_tokens = !request.has_skip_special_tokens() || request.skip_special_tokens(),
      // A grammar has matched the tokens' bytes, with any space that begins them.
      .continues_text =
          !request.has_chat() || request.chat().continue_final_message() || !plan.grammar.empty(),
      .format = plan.format,
      .start = plan.start,
      .keeps_space = plan.keeps_space};
}

StatusOr<std::vector<TokenId>> IdsOf(const v1::Continuation& continuation, const ServedModel& model,
                                     int max_context) {
  std::vector<TokenId> ids(continuation.tokens().ids().begin(), continuation.tokens().ids().end());
  if (continuation.has_text()) {
    if (model.tokenizer() == nullptr)
      return BadField("text", "is set, but the model has no tokenizer");
    auto encoded = model.tokenizer()->Encode(
        continuation.text(),
        {.continues_text = true, .max_tokens = static_cast<size_t>(max_context)});
    if (absl::IsResourceExhausted(encoded.status())) {
      return BadField("text", "has more tokens than the context of {} holds", max_context);
    }
    ASSIGN_OR_RETURN(ids, std::move(encoded));
  }
  if (ids.empty()) return InvalidArgument("the continuation has no tokens");
  for (const TokenId id : ids) RETURN_IF_ERROR(CheckId("the continuation", id, model.vocabulary));
  return ids;
}

std::string TextOfPrompt(const v1::WorkerGenerateRequest& resolved, const ServedModel& model) {
  if (model.tokenizer() == nullptr) return "";
  StreamDecoder decoder(*model.tokenizer(), /*keep_special=*/true);
  std::string decoded;
  for (const TokenId id : resolved.prompt()) decoded += decoder.Push(id);
  return decoded + decoder.Finish();
}

}  // namespace reprise
