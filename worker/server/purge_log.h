#pragma once

#include <algorithm>
#include <chrono>
#include <string>

#include "absl/container/flat_hash_map.h"

namespace reprise {

// When tenants were last purged. A request from before that may reach a worker afterwards, from a
// scheduler's queue, another worker or warming ahead, and must not bring the tenant's data back.
class PurgeLog {
 public:
  using Clock = std::chrono::steady_clock;

  // Past `most_tenants`, the earliest purge is forgotten, and then counts for every tenant.
  explicit PurgeLog(size_t most_tenants = 4096) : most_tenants_(most_tenants) {}

  void Note(const std::string& tenant, Clock::time_point now) {
    latest_[tenant] = now;
    if (latest_.size() <= most_tenants_) return;
    const auto earliest =
        std::ranges::min_element(latest_, {}, [](const auto& purge) { return purge.second; });
    forgotten_ = earliest->second;
    latest_.erase(earliest);
  }

  bool PurgedSince(const std::string& tenant, Clock::time_point time) const {
    const auto found = latest_.find(tenant);
    return time < (found != latest_.end() ? found->second : forgotten_);
  }

 private:
  size_t most_tenants_;
  absl::flat_hash_map<std::string, Clock::time_point> latest_;
  Clock::time_point forgotten_ = Clock::time_point::min();
};

}  // namespace reprise
