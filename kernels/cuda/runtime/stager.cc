#include "kernels/cuda/runtime/stager.h"

#include <algorithm>

namespace reprise::cuda {

Status Stager::Stage(std::initializer_list<std::span<const std::byte>> pieces,
                     const std::function<Status(const std::byte*)>& launch) {
  RETURN_IF_ERROR(gpu_.Select());
  Slot& slot = slots_[next_++ % slots_.size()];
  const absl::MutexLock slot_lock(&slot.mutex);
  if (slot.released == nullptr) RETURN_IF_ERROR(Equip(slot));
  RETURN_IF_ERROR(ToStatus(cudaEventSynchronize(slot.released.get()), "finish a copy"));
  int64_t bytes = 0;
  for (const std::span<const std::byte> piece : pieces) {
    REPRISE_CHECK(bytes + std::ssize(piece) <= kSlotBytes);
    std::ranges::copy(piece, slot.pinned.get() + bytes);
    bytes += std::ssize(piece);
  }
  RETURN_IF_ERROR(StartCopy(slot, bytes));

  cudaStream_t stream = gpu_.queue().stream;
  RETURN_IF_ERROR(ToStatus(cudaStreamWaitEvent(stream, slot.copied.get()), "await a copy"));
  Status launched = launch(slot.on_device.get());
  launched.Update(ToStatus(cudaEventRecord(slot.released.get(), stream), "record an event"));
  return launched;
}

Status Stager::Equip(Slot& slot) const {
  ASSIGN_OR_RETURN(slot.pinned, gpu_.AllocatePinned(kSlotBytes));
  ASSIGN_OR_RETURN(slot.on_device, gpu_.Allocate(kSlotBytes));
  ASSIGN_OR_RETURN(slot.copied, gpu_.MakeEvent(/*timed=*/false));
  ASSIGN_OR_RETURN(Event released, gpu_.MakeEvent(/*timed=*/false));
  // Allocate clears the memory on the GPU's stream, and the first copy must not overtake that.
  RETURN_IF_ERROR(
      ToStatus(cudaEventRecord(released.get(), gpu_.queue().stream), "record an event"));
  slot.released = std::move(released);
  return OkStatus();
}

Status Stager::StartCopy(Slot& slot, int64_t bytes) {
  const absl::MutexLock lock(&copy_mutex_);
  if (copy_stream_ == nullptr) {
    cudaStream_t made = nullptr;
    RETURN_IF_ERROR(
        ToStatus(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking), "create a stream"));
    copy_stream_.reset(made);
  }
  RETURN_IF_ERROR(ToStatus(cudaMemcpyAsync(slot.on_device.get(), slot.pinned.get(), bytes,
                                           cudaMemcpyHostToDevice, copy_stream_.get()),
                           "copy"));
  return ToStatus(cudaEventRecord(slot.copied.get(), copy_stream_.get()), "record an event");
}

}  // namespace reprise::cuda
