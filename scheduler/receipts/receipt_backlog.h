#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "common/cache/tenant_share.h"

namespace reprise {

// The receipts that wait for the disk, within a size. One tenant may use all of it, but when it is
// full, the tenant with the most bytes for its weight loses its newest. So none loses a receipt
// while it is within its share. Thread-safe.
class ReceiptBacklog {
 public:
  struct Outcome {
    std::optional<uint64_t> ticket;  // Unset if the receipt itself was dropped.
    int dropped = 0;
  };

  explicit ReceiptBacklog(size_t most_bytes) : most_bytes_(most_bytes) {}

  Outcome Add(const Owner& owner, std::string receipt);
  // Empty if it has been dropped since.
  std::optional<std::string> Take(TenantTag tenant, uint64_t ticket);

 private:
  struct Lane {
    std::map<uint64_t, std::string> receipts;  // By ticket. Never empty.
    size_t bytes = 0;
    double weight = 1;
  };

  std::optional<std::string> Remove(TenantTag tenant, uint64_t ticket)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const size_t most_bytes_;
  absl::Mutex mutex_;
  absl::flat_hash_map<TenantTag, Lane> lanes_ ABSL_GUARDED_BY(mutex_);
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t last_ticket_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace reprise
