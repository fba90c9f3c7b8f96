#include "scheduler/request/warmer.h"

#include <algorithm>
#include <limits>

#include "absl/time/clock.h"
#include "scheduler/fleet/worker_client.h"

namespace reprise {
namespace {

constexpr int kMostPending = 256;          // For each tenant.
constexpr size_t kBytesOfATurn = 1 << 20;  // A larger turn counts as several.
// A worker that stays busy for this long has better uses for its pages.
constexpr absl::Duration kWarmTimeout = absl::Seconds(30);

size_t CommonPrefix(std::span<const TokenId> a, std::span<const TokenId> b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

}  // namespace

void Warmer::Consider(Turn turn) {
  const v1::WorkerDescription& description = turn.worker->description;
  if (turn.sent.bypass_cache() || !description.prefix_cache() || !description.reuse_replies())
    return;
  const size_t held = turn.chat.SpaceUsedLong() + turn.sent.SpaceUsedLong();
  const int turns = 1 + static_cast<int>(held / kBytesOfATurn);
  {
    absl::MutexLock lock(&mutex_);
    int& pending = pending_[turn.tenant->name];
    if (pending + turns > kMostPending) return;
    pending += turns;
  }
  const size_t bytes = turn.chat.ByteSizeLong();
  // The turn counts as pending for as long as anything holds it.
  const std::shared_ptr<Turn> pending(new Turn(std::move(turn)), [this, turns](const Turn* done) {
    const std::unique_ptr<const Turn> owned(done);
    absl::MutexLock lock(&mutex_);
    pending_[done->tenant->name] -= turns;
  });
  constexpr int64_t kAfterEveryRequest = int64_t{std::numeric_limits<int32_t>::min()} - 1;
  executor_.Post(*pending->tenant, kAfterEveryRequest, bytes, [this, pending] { Warm(pending); });
}

std::optional<std::vector<TokenId>> Warmer::MissingPrefix(Turn& turn) {
  std::vector<TokenId> ran(turn.sent.prompt().begin(), turn.sent.prompt().end());
  ran.insert(ran.end(), turn.sent.generated().begin(), turn.sent.generated().end() - 1);
  const size_t chunk_tokens = turn.worker->description.chunk_tokens();

  // What two next turns have in common is what any next turn begins with.
  v1::Message& question = *turn.chat.add_messages();
  question.set_role("user");
  std::optional<std::vector<TokenId>> prefix;
  for (const char* content : {"a", "1"}) {
    question.set_content(content);
    StatusOr<Prompt> next =
        prompts_.FromChat(turn.chat, turn.template_date, *turn.model, turn.tenant->name);
    if (!next.ok()) return std::nullopt;
    if (prefix) next->tokens.resize(CommonPrefix(next->tokens, *prefix));
    prefix = std::move(next->tokens);

    const size_t cached = CommonPrefix(*prefix, ran);
    const bool fills_a_chunk = prefix->size() / chunk_tokens > cached / chunk_tokens;
    if (cached == ran.size() || !fills_a_chunk) return std::nullopt;
  }
  return prefix;
}

void Warmer::Warm(const std::shared_ptr<Turn>& turn) {
  const std::optional<std::vector<TokenId>> prefix = MissingPrefix(*turn);
  if (!prefix || std::ssize(*prefix) >= turn->worker->description.max_context()) return;

  v1::WorkerGenerateRequest request;
  request.set_request_id(turn->sent.request_id());
  request.set_trace_id(turn->sent.trace_id());
  request.set_fingerprint(turn->sent.fingerprint());
  request.set_adapter(turn->sent.adapter());
  request.set_tenant(turn->sent.tenant());
  request.set_tenant_weight(turn->sent.tenant_weight());
  request.set_memory_only(turn->sent.memory_only());
  request.set_cache_salt(turn->sent.cache_salt());
  request.set_earlier_turns(turn->sent.earlier_turns());
  request.mutable_prompt()->Assign(prefix->begin(), prefix->end());
  request.set_warm_only(true);
  request.set_age_ms(absl::ToInt64Milliseconds(absl::Now() - turn->arrived_at));
  metrics_.CountWarmUp();
  turn->worker->client->Generate(
      request, kWarmTimeout,
      {.on_message = [](const auto&) { return true; }, .on_end = [turn](const Status&) {}});
}

}  // namespace reprise
