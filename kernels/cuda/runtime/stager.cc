#include "kernels/cuda/runtime/stager.h"

#include <algorithm>

namespace reprise::cuda {

Status Stager::Stage(std::initializer_list<std::span<const std::byte>> pieces,
                     const std::function<Status(const std::byte*)>& launch) {
  RETURN_IF_ERROR(gpu_.Select());
  Slot& slot = slots_[next_++ % slots_.size()];
  const absl::MutexLock slot_lock(&slot.mutex);
  if (slot.copied == nullptr) {
    ASSIGN_OR_RETURN(slot.pinned, gpu_.AllocatePinned(kSlotBytes));
    ASSIGN_OR_RETURN(slot.copied, gpu_.MakeEvent(/*timed=*/false));
  }
  RETURN_IF_ERROR(ToStatus(cudaEventSynchronize(slot.copied.get()), "finish a copy"));
  int64_t bytes = 0;
  for (const std::span<const std::byte> piece : pieces) {
    REPRISE_CHECK(bytes + std::ssize(piece) <= kSlotBytes);
    std::ranges::copy(piece, slot.pinned.get() + bytes);
    bytes += std::ssize(piece);
  }

  // The stream's order keeps this copy behind the last caller's kernels.
  const absl::MutexLock stream_lock(&stream_mutex_);
  if (on_device_ == nullptr) {
    ASSIGN_OR_RETURN(on_device_, gpu_.Allocate(kSlotBytes));
  }
  cudaStream_t stream = gpu_.queue().stream;
  RETURN_IF_ERROR(ToStatus(
      cudaMemcpyAsync(on_device_.get(), slot.pinned.get(), bytes, cudaMemcpyHostToDevice, stream),
      "copy"));
  RETURN_IF_ERROR(ToStatus(cudaEventRecord(slot.copied.get(), stream), "record an event"));
  return launch(on_device_.get());
}

}  // namespace reprise::cuda
