#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "absl/time/time.h"

namespace reprise {

// Where the replies of each pool end: at the largest context of its workers, whether they are up or
// not, so that no restart or loss cuts a reply short. A reply that only an absent worker could hold
// then fails, and can be tried again. A listed worker that has yet to report may belong to any pool
// and hold the model's whole context. Not thread-safe.
class ContextLimits {
 public:
  // How long a worker counts once it is no longer listed: longer than it takes to start.
  static constexpr absl::Duration kMemory = absl::Hours(1);

  // A worker replaces whichever had its address.
  void Join(const std::string& address, uint64_t pool, int max_context) {
    workers_[address] = {.pool = pool, .max_context = max_context};
  }
  // Takes all the addresses that are listed now.
  void List(const std::set<std::string>& addresses, absl::Time now) {
    for (auto& [address, worker] : workers_) {
      worker.counts_until = std::min(worker.counts_until, worker.pool ? now + kMemory : now);
    }
    for (const std::string& address : addresses) {
      workers_[address].counts_until = absl::InfiniteFuture();
    }
    Expire(now);
  }
  // Returns whether any worker has stopped counting.
  bool Expire(absl::Time now) {
    return std::erase_if(workers_,
                         [now](const auto& entry) { return entry.second.counts_until <= now; }) > 0;
  }

  int Of(uint64_t pool, int model_context) const {
    int limit = 0;
    for (const auto& [address, worker] : workers_) {
      if (!worker.pool) limit = std::max(limit, model_context);
      if (worker.pool == pool) limit = std::max(limit, worker.max_context);
    }
    return limit;
  }

 private:
  struct Entry {
    std::optional<uint64_t> pool;  // Empty until it has reported.
    int max_context = 0;
    absl::Time counts_until = absl::InfiniteFuture();
  };

  std::map<std::string, Entry> workers_;
};

}  // namespace reprise
