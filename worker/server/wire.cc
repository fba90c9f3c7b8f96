#include "worker/server/wire.h"

#include <array>
#include <random>

namespace reprise {
namespace {

constexpr size_t kMaxNameBytes = 1024;  // Names are kept in records, which must stay small.

Status CheckName(std::string_view field, std::string_view name) {
  if (name.size() <= kMaxNameBytes) return OkStatus();
  return InvalidArgument("{} has {} bytes, and the limit is {}", field, name.size(), kMaxNameBytes);
}

}  // namespace

StatusOr<Request> FromWire(const v1::WorkerGenerateRequest& message) {
  RETURN_IF_ERROR(CheckName("tenant", message.tenant()));
  RETURN_IF_ERROR(CheckName("conversation_id", message.conversation_id()));
  RETURN_IF_ERROR(CheckName("adapter_name", message.adapter_name()));
  if (message.top_logprobs() < 0) {
    return InvalidArgument("top_logprobs is {}, and must be from 0 to {}", message.top_logprobs(),
                           kMaxTopLogprobs);
  }
  const v1::ResolvedSampling& sampling = message.sampling();
  Request request{
      .tenant = message.tenant(),
      .weight = OwnerWeight(message.tenant_weight()),
      .cache_salt = message.cache_salt(),
      .prompt = {message.prompt().begin(), message.prompt().end()},
      .generated = {message.generated().begin(), message.generated().end()},
      .sampling = {.temperature = sampling.temperature(),
                   .top_k = sampling.top_k(),
                   .top_p = sampling.top_p(),
                   .min_p = sampling.min_p(),
                   .repetition_penalty = sampling.repetition_penalty(),
                   .presence_penalty = sampling.presence_penalty(),
                   .frequency_penalty = sampling.frequency_penalty(),
                   .choice_index = sampling.choice_index(),
                   .seed = sampling.seed()},
      .stop_ids = {message.stop_token_ids().begin(), message.stop_token_ids().end()},
      .max_tokens = message.max_tokens(),
      .top_logprobs = message.has_top_logprobs() ? message.top_logprobs() : -1,
      .priority = message.priority(),
      .earlier_turns = message.earlier_turns(),
      .bypass_cache = message.bypass_cache(),
      .memory_only = message.memory_only(),
      .warm_only = message.warm_only(),
      .score_from = message.score_from(),
      .score_top_logprobs = message.score_top_logprobs(),
      .audit = message.audit(),
  };
  if (message.has_check_from()) request.check_from = message.check_from();
  if (request.audit) {
    request.tenant.clear();
    request.bypass_cache = request.memory_only = true;
  }
  request.constraint = {.grammar = message.grammar(), .min_tokens = message.min_tokens()};
  if (message.has_thinking_budget()) {
    const v1::ThinkingBudget& budget = message.thinking_budget();
    request.constraint.thinking = {.begin = budget.begin(),
                                   .ends = {budget.ends().begin(), budget.ends().end()},
                                   .tokens = budget.tokens(),
                                   .closing = {budget.closing().begin(), budget.closing().end()}};
  }
  for (const auto& [id, bias] : sampling.logit_bias()) request.biases.push_back({id, bias});
  return request;
}

v1::WorkerGenerateResponse PickedMessage(std::span<const Pick> picks, bool with_logprobs) {
  v1::WorkerGenerateResponse message;
  for (const Pick& pick : picks) {
    v1::GeneratedToken& token = *message.mutable_picked()->add_tokens();
    token.set_id(pick.token);
    token.set_logits_hash(pick.logits_hash);
    if (!with_logprobs) continue;
    token.set_logprob(pick.logprob);
    token.set_rank(pick.rank);
    for (const TokenLogprob& top : std::span(pick.top).first(pick.top_count)) {
      token.add_top_ids(top.id);
      token.add_top_logprobs(top.logprob);
    }
  }
  return message;
}

v1::ConversationRecord ToWire(const TurnRecord& record) {
  v1::ConversationRecord message;
  message.set_tenant(record.tenant);
  message.set_conversation_id(record.conversation_id);
  message.set_tokens(record.tokens);
  message.set_canonical_end(record.canonical_end);
  message.set_updated_unix_ms(absl::ToUnixMillis(record.updated));
  message.set_adapter(record.adapter.hash);
  message.set_adapter_name(record.adapter.name);
  return message;
}

v1::Tier ToWire(Tier tier) {
  constexpr std::array<v1::Tier, kTiers> kWireTiers = {v1::TIER_DEVICE, v1::TIER_HOST,
                                                       v1::TIER_DISK};
  return kWireTiers[static_cast<int>(tier)];
}

v1::WorkerLoad ToWire(const EngineLoad& load) {
  v1::WorkerLoad message;
  message.set_running(load.running);
  message.set_waiting(load.waiting);
  message.set_backlog_tokens(load.backlog_tokens);
  message.set_kv_active_tokens(load.active_tokens);
  return message;
}

v1::WorkerDescription Describe(const WorkerFacts& worker) {
  const EngineOptions& options = worker.engine;
  std::random_device entropy;
  v1::WorkerDescription message;
  message.set_boot_id(std::uniform_int_distribution<uint64_t>()(entropy));
  message.set_model(worker.model_name);
  message.mutable_aliases()->Assign(worker.aliases.begin(), worker.aliases.end());
  message.set_fingerprint(worker.fingerprint);
  message.set_extra_files_hash(worker.extra_files_hash);
  message.set_device(worker.device);
  message.set_chunk_tokens(options.grid.chunk_tokens);
  message.set_keep_min(options.grid.keep_min);
  message.set_window_tables(options.grid.windows.tables);
  message.set_window(options.grid.windows.window);
  message.set_state_tables(options.grid.states.tables);
  message.set_prefix_cache(options.prefix_cache);
  message.set_reuse_replies(options.reuse_replies);
  message.set_vocabulary(worker.vocabulary);
  message.set_max_context(options.max_context);
  message.set_lower_tier_tokens(worker.lower_tier_tokens);
  message.add_capabilities(v1::CAPABILITY_MEMORY_ONLY);
  message.add_capabilities(v1::CAPABILITY_USAGE_BOARD);
  message.add_capabilities(v1::CAPABILITY_PURGE_LOG);
  message.add_capabilities(v1::CAPABILITY_GRAMMAR);
  message.add_capabilities(v1::CAPABILITY_MIN_TOKENS);
  message.add_capabilities(v1::CAPABILITY_THINKING_BUDGET);
  message.add_capabilities(v1::CAPABILITY_ADAPTERS);
  message.add_capabilities(v1::CAPABILITY_SCORING);
  const KnownAnswer& known = worker.known_answer;
  message.mutable_known_answer()->mutable_prompt()->Assign(known.prompt.begin(),
                                                           known.prompt.end());
  message.mutable_known_answer()->mutable_logits_hashes()->Assign(known.logits_hashes.begin(),
                                                                  known.logits_hashes.end());
  message.set_slots(options.slots);
  message.set_kv_capacity_tokens(options.TokensIn(options.pages));
  return message;
}

}  // namespace reprise
