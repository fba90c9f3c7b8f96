#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "common/base/status.h"

namespace reprise {

// Bounds what is held for each tenant outside the request path's queue: its
// open calls, requests that are arriving or waiting to be parsed, and answers waiting to be read.
// Thread-safe.
class BufferBudget : public std::enable_shared_from_this<BufferBudget> {
 public:
  static constexpr int kMaxShares = 32768;  // Of one tenant.

  // One call's share, given back when it is destroyed.
  class Share {
   public:
    ~Share();
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;

    // Fails if the tenant has no room. There is always room for a small buffer, and for its only
    // large one.
    Status Resize(size_t bytes);
    // For an answer that it would be a waste to drop. While the tenant is over, it opens no more.
    void ForceSize(size_t bytes);

   private:
    friend class BufferBudget;
    Share(std::shared_ptr<BufferBudget> budget, std::string tenant)
        : budget_(std::move(budget)), tenant_(std::move(tenant)) {}

    const std::shared_ptr<BufferBudget> budget_;
    const std::string tenant_;
    size_t bytes_ = 0;
  };

  // Make it with std::make_shared.
  explicit BufferBudget(size_t bytes_per_tenant) : bytes_per_tenant_(bytes_per_tenant) {}

  // Errors, here and in Resize, are RESOURCE_EXHAUSTED with a retry delay.
  StatusOr<std::shared_ptr<Share>> Open(const std::string& tenant);

 private:
  struct Use {
    int shares = 0;
    size_t bytes = 0;
  };

  const size_t bytes_per_tenant_;
  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, Use> used_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace reprise
