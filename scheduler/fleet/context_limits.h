#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>

#include "absl/time/time.h"

namespace reprise {

// Where the replies of each pool end: at the largest context of its workers. A worker goes on
// counting for a while after it has left, so that its restart or its loss cuts no reply short. A
// reply that only it could hold then fails, and can be tried again. Not thread-safe.
class ContextLimits {
 public:
  // Longer than a worker takes to start.
  static constexpr absl::Duration kMemory = absl::Hours(1);

  // A worker replaces whichever had its address.
  void Join(const std::string& address, uint64_t pool, int max_context) {
    workers_[address] = {.pool = pool, .max_context = max_context};
  }
  void Leave(const std::string& address, absl::Time now) {
    workers_[address].counts_until = now + kMemory;
  }
  // Returns whether any worker has stopped counting.
  bool Expire(absl::Time now) {
    return std::erase_if(workers_,
                         [now](const auto& entry) { return entry.second.counts_until <= now; }) > 0;
  }

  int Of(uint64_t pool) const {
    int limit = 0;
    for (const auto& [address, worker] : workers_) {
      if (worker.pool == pool) limit = std::max(limit, worker.max_context);
    }
    return limit;
  }

 private:
  struct Entry {
    uint64_t pool = 0;
    int max_context = 0;
    absl::Time counts_until = absl::InfiniteFuture();
  };

  std::map<std::string, Entry> workers_;
};

}  // namespace reprise
