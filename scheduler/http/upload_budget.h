#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "common/base/status.h"

namespace reprise::http {

// Bounds the bytes of each tenant's bodies that are arriving or waiting to be parsed, which the
// request path's queue cannot see yet. Thread-safe.
class UploadBudget {
 public:
  // One body's share, given back when it is destroyed.
  class Share {
   public:
    Share(std::shared_ptr<UploadBudget> budget, std::string tenant)
        : budget_(std::move(budget)), tenant_(std::move(tenant)) {}
    ~Share();
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;

    // RESOURCE_EXHAUSTED, with a retry delay, if the tenant has no room for it.
    Status GrowTo(size_t bytes);

   private:
    const std::shared_ptr<UploadBudget> budget_;
    const std::string tenant_;
    size_t bytes_ = 0;
  };

  explicit UploadBudget(size_t bytes_per_tenant) : bytes_per_tenant_(bytes_per_tenant) {}

 private:
  const size_t bytes_per_tenant_;
  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, size_t> used_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace reprise::http
