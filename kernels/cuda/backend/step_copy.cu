#include "kernels/cuda/backend/step_copy.h"
#include "kernels/cuda/device/launch.cuh"

namespace reprise::cuda {
namespace {

constexpr int kThreads = 256;

__global__ void CopyWords(const uint32_t* source, uint32_t* target, int words) {
  const int index = blockIdx.x * kThreads + threadIdx.x;
  if (index < words) target[index] = __ldcv(source + index);
}

// The next kernel may start before this one has ended, but not before it has started.
__global__ void Separate() {}

Queue WithoutOverlap(Queue queue) {
  queue.overlaps = false;
  return queue;
}

}  // namespace

cudaError_t LaunchCopyWords(const Queue& queue, const void* source, void* target, int64_t bytes) {
  const auto words = static_cast<int>(bytes / sizeof(uint32_t));
  if (words == 0) return cudaSuccess;
  return Launch<CopyWords>(WithoutOverlap(queue), {dim3(CeilDiv(words, kThreads)), kThreads},
                           static_cast<const uint32_t*>(source), static_cast<uint32_t*>(target),
                           words);
}

cudaError_t LaunchSendStep(const Queue& queue, const void* source, void* target, int64_t bytes) {
  if (const cudaError_t error = LaunchCopyWords(queue, source, target, bytes)) return error;
  return queue.overlaps ? Launch<Separate>(WithoutOverlap(queue), {dim3(1), 1}) : cudaSuccess;
}

}  // namespace reprise::cuda
