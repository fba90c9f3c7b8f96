#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "worker/cache/tiers/purge_file.h"

namespace reprise {

// The purges that this worker has begun. A request from before one may reach the worker afterwards,
// from a scheduler's queue, another worker or warming ahead, and must not bring the data back.
class PurgeLog {
 public:
  // Ages are counted on a clock that is never set back.
  using Clock = std::chrono::steady_clock;

  // When something happened that is `age` old. The age is taken to be from 0 to a few decades.
  static Clock::time_point Ago(absl::Duration age) {
    constexpr absl::Duration kLongest = absl::Hours(24 * 365 * 30);
    return Clock::now() - absl::ToChronoMilliseconds(std::clamp(age, {}, kLongest));
  }

  // Whether that purge of the tenant, or a later one, is done or under way.
  bool Has(TenantTag tenant, int64_t unix_ms) const {
    const auto found = latest_.find(tenant);
    return found != latest_.end() && found->second.unix_ms >= unix_ms && !found->second.failed;
  }

  // The stamp of the latest that it has begun, or 0.
  int64_t LatestOf(TenantTag tenant) const {
    const auto found = latest_.find(tenant);
    return found == latest_.end() ? 0 : found->second.unix_ms;
  }

  // `time` is when it was ordered.
  void Begin(TenantTag tenant, int64_t unix_ms, Clock::time_point time) {
    Latest& latest = latest_[tenant];
    latest = {.unix_ms = std::max(latest.unix_ms, unix_ms), .time = std::max(latest.time, time)};
  }

  // They have emptied the memory, and failed on the disk.
  void Abandon(const Purges& purges) {
    for (const auto& [tenant, unix_ms] : purges) latest_[tenant].failed = true;
  }

  // Whether that purge, or a later one, was abandoned. If so, it is now under way again.
  bool Resume(TenantTag tenant, int64_t unix_ms) {
    const auto found = latest_.find(tenant);
    return found != latest_.end() && found->second.unix_ms >= unix_ms &&
           std::exchange(found->second.failed, false);
  }

  bool PurgedSince(TenantTag tenant, Clock::time_point time) const {
    const auto found = latest_.find(tenant);
    return found != latest_.end() && time < found->second.time;
  }

 private:
  struct Latest {
    int64_t unix_ms = 0;
    Clock::time_point time = Clock::time_point::min();
    bool failed = false;
  };

  absl::flat_hash_map<TenantTag, Latest> latest_;
};

}  // namespace reprise
