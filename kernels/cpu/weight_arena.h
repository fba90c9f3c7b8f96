#pragma once

#include <memory>
#include <mutex>

#include "common/base/status.h"
#include "kernels/contract/tensor.h"

namespace reprise::cpu {

// Lays weights end to end in huge pages. Mapped one by one, a small model's weights would be mostly
// in small pages, from which memory streams more slowly. Thread-safe.
class WeightArena {
 public:
  // Zero-filled and aligned to 256 bytes. The block may outlive the arena. Its memory returns to
  // the system when the blocks that share its region have gone too.
  StatusOr<Buffer> Allocate(int64_t bytes);

 private:
  std::mutex mutex_;
  std::weak_ptr<std::byte[]> region_;
  int64_t used_ = 0;
};

}  // namespace reprise::cpu
