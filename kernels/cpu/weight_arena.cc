#include "kernels/cpu/weight_arena.h"

#include "kernels/host/machine.h"

namespace reprise::cpu {
namespace {

constexpr int64_t kAlignment = 256;
// What a region does not use of this is never touched, so it takes no memory.
constexpr int64_t kRegionBytes = 256 << 20;
// Scales and the weights of tests, which are below this, stay where sanitizers guard their ends.
constexpr int64_t kLeastSharedBytes = 1 << 18;

}  // namespace

StatusOr<Buffer> WeightArena::Allocate(int64_t bytes) {
  if (bytes < kLeastSharedBytes || bytes > kRegionBytes / 4) {
    return AllocateHostMemory(bytes, Paging::kHuge);
  }
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<std::byte[]> region = region_.lock();
  if (region == nullptr || used_ + bytes > kRegionBytes) {
    ASSIGN_OR_RETURN(region, AllocateHostMemory(kRegionBytes, Paging::kHuge));
    region_ = region;
    used_ = 0;
  }
  std::byte* block = region.get() + used_;
  used_ += (bytes + kAlignment - 1) & -kAlignment;
  return Buffer(block, [region](std::byte* /*block*/) mutable { region.reset(); });
}

}  // namespace reprise::cpu
