// What goes into the engine and what comes out.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "kernels/contract/step_plan.h"
#include "worker/adapters/adapter.h"
#include "worker/cache/pool/chunk.h"
#include "worker/cache/tiers/peer_exchange.h"
#include "worker/constraint/constraint.h"

namespace reprise {

// Chosen by whoever submits a request, and never by a client. Unique within an engine.
using RequestId = uint64_t;

struct Request {
  RequestId id = 0;
  std::string tenant;
  float weight = 1;  // The tenant's, against other tenants'. Positive.
  std::string cache_salt;
  std::vector<TokenId> prompt;
  std::vector<TokenId> generated;  // The reply so far, if it was begun elsewhere. Not sent again.
  SamplingParams sampling;
  std::vector<LogitBias> biases;
  std::vector<TokenId> stop_ids;
  int max_tokens = 1;     // Counts `generated`. The context limit may end the reply sooner.
  int top_logprobs = -1;  // As in StepOutput.
  int priority = 0;       // A higher one goes first among the requests of its tenant.
  int earlier_turns = 0;  // Of its conversation: a hint for eviction.
  PeerPrefix peer;
  bool bypass_cache = false;
  bool memory_only = false;  // Nothing is written to a disk for its sake.
  // Only cache the prompt's full chunks, giving way to every other request, and pick nothing.
  bool warm_only = false;
  TokenRules constraint;
  // If not 0, the prompt's tokens from this index on are scored, and come as its first picks.
  // `max_tokens` may then be 0.
  int score_from = 0;
  int score_top_logprobs = 0;
  // If set, `generated` is the whole reply. From this index on, its picks are those that the
  // sampler makes in each token's place, up to the first that differs.
  std::optional<int> check_from;
  bool audit = false;                      // For one that picks no new token.
  std::shared_ptr<const Adapter> adapter;  // Null for the base model.

  // Whether it is no tenant's work, and takes only what no other request wants.
  bool gives_way() const { return warm_only || audit; }
  // Whether all its tokens are known from the start.
  bool only_prefills() const { return warm_only || max_tokens == std::ssize(generated); }
};

// INVALID_ARGUMENT, naming the field and its value, unless the request is safe to run.
Status Validate(const Request& request, int vocabulary, int max_context);

struct Ending {
  Status status;
  bool stopped = false;   // At a stop id, and not for want of room.
  int rows = 0;           // The tokens whose KV rows were computed.
  int canonical_end = 0;  // How many of those the cache was offered. 0 if it was bypassed.
};

// News of one request. The fields take effect in this order.
struct Update {
  RequestId id = 0;
  std::optional<int> cached_tokens;  // Set once, when the request is first admitted.
  std::vector<Pick> picks;
  std::optional<Ending> ending;  // Set in the request's last update.
};

// Requests that give way are not counted.
struct EngineLoad {
  int running = 0;
  int waiting = 0;
  int64_t backlog_tokens = 0;  // Known tokens whose rows are still to be computed.
  int64_t active_tokens = 0;   // The room in the pages that requests hold.

  friend bool operator==(const EngineLoad&, const EngineLoad&) = default;
};

// Totals since the engine was made.
struct EngineCounters {
  int64_t steps = 0;
  int64_t prefill_rows = 0;
  int64_t decode_rows = 0;  // Drafts included.
  int64_t preemptions = 0;
  int64_t drafted_tokens = 0;
  int64_t accepted_tokens = 0;
  int64_t late_masks = 0;  // Rows that ran in vain, because their mask took too much work.
  // Of requests at their first admission, less those that give way.
  int64_t prompt_tokens = 0;
  std::array<int64_t, kChunkSources> cached_tokens{};  // By the tier that they came from.
  TierCounters tiers;
};

// What has happened since the report before.
struct Report {
  std::vector<CacheChange> cache_changes;
  std::vector<Update> updates;
  EngineLoad load;
  EngineCounters counters;
  Status health;  // Once the device has failed, why.
};

}  // namespace reprise
