// Replays a trace through the scheduler's router and the workers' eviction order, on a virtual
// clock. Only prompts' full blocks are cached, since a trace does not name the blocks of replies.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/time/time.h"
#include "common/trace/trace.h"
#include "scheduler/routing/routing_policy.h"

namespace reprise {

struct SimulatedFleet {
  int workers = 8;
  int64_t kv_cache_tokens = 450'000;  // On each worker's device.
  int64_t kv_host_tokens = 0;         // In the tiers below it.
  int64_t kv_disk_tokens = 0;
  bool kv_transfer = false;  // Whether a worker fetches from the source that the router names.
  RoutingPolicy routing = RoutingPolicy::kPrefix;
  // Whether eviction is told which conversations have come back. If not, it is plain LRU.
  bool favour_returning = true;
  // A worker prefills one prompt after another, and decodes any number of replies at once. These
  // decide the load that the router sees, while a request's effect on the cache is instant.
  double prefill_tokens_per_second = 30'000;
  absl::Duration decode_step = absl::Milliseconds(12);
  // Beside those, a worker loads one prefix after another, where that pays.
  double host_tokens_per_second = 300'000;
  double disk_tokens_per_second = 60'000;
  double peer_tokens_per_second = 15'000;

  // Of one worker. The disk also has a copy of what the other tiers hold.
  int64_t capacity_tokens() const {
    return std::max(kv_cache_tokens + kv_host_tokens, kv_disk_tokens);
  }
};

struct SimulationResult {
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;
  int64_t host_tokens = 0;  // Those of the cached tokens that were loaded from each source.
  int64_t disk_tokens = 0;
  int64_t peer_tokens = 0;
  absl::Duration mean_time_to_first_token;
  std::vector<int64_t> cold_tokens;  // For each worker.

  double Reuse() const;            // Cached over prompt tokens.
  double BusiestOverMean() const;  // In cold tokens.
};

// `trace` is in order of arrival. Each of its blocks is one chunk.
SimulationResult Simulate(std::span<const TraceRequest> trace, const SimulatedFleet& fleet);

}  // namespace reprise
