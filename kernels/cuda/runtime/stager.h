#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <initializer_list>
#include <span>

#include "absl/synchronization/mutex.h"
#include "kernels/cuda/runtime/gpu.h"

namespace reprise::cuda {

// Brings pageable memory to the device at the rate of the bus. The driver would copy it into
// pinned memory on one thread, so here each caller does that for itself, into the next of a few
// slots, while the bus carries the others. The copies have a stream of their own, so that the bus
// does not idle while kernels read what it has brought. Thread-safe.
class Stager {
 public:
  static constexpr int64_t kSlotBytes = 4 << 20;

  explicit Stager(const Gpu& gpu) : gpu_(gpu) {}

  // Copies `pieces`, of up to kSlotBytes in all, end to end to the device, for what `launch` puts
  // on the GPU's stream. It does not wait for that, and allocates only in its first few calls.
  // Several threads' `launch` may run at once.
  Status Stage(std::initializer_list<std::span<const std::byte>> pieces,
               const std::function<Status(const std::byte* staged)>& launch);

 private:
  struct Slot {
    absl::Mutex mutex;
    Buffer pinned ABSL_GUARDED_BY(mutex);
    Buffer on_device ABSL_GUARDED_BY(mutex);
    Event copied ABSL_GUARDED_BY(mutex);
    // Once it has happened, the device has no more use for either buffer. Null until the slot is
    // equipped.
    Event released ABSL_GUARDED_BY(mutex);
  };

  Status Equip(Slot& slot) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(slot.mutex);
  Status StartCopy(Slot& slot, int64_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(slot.mutex);

  const Gpu& gpu_;
  std::array<Slot, 16> slots_;
  std::atomic<size_t> next_ = 0;
  absl::Mutex copy_mutex_;
  Owned<cudaStream_t, cudaStreamDestroy> copy_stream_ ABSL_GUARDED_BY(copy_mutex_);
};

}  // namespace reprise::cuda
