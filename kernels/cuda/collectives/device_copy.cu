#include "kernels/cuda/collectives/device_copy.h"

namespace reprise::cuda {
namespace {

constexpr int kThreads = 512;

// Waits for the block of the same index in every rank. The counter only ever rises, and the ranks
// are a power of two, so it needs no reset between launches and may wrap.
__device__ void AwaitRanks(const DeviceCopy& copy) {
  __syncthreads();
  if (threadIdx.x == 0) {
    unsigned* const arrivals = copy.arrivals + blockIdx.x;
    const auto ranks = static_cast<unsigned>(copy.ranks);
    __threadfence();
    const unsigned round_start = atomicAdd(arrivals, 1U) / ranks * ranks;
    while (*static_cast<volatile unsigned*>(arrivals) - round_start < ranks &&
           *static_cast<const volatile int*>(copy.give_up) == 0) {
      __nanosleep(200);
    }
    __threadfence();
  }
  __syncthreads();
}

__global__ void __launch_bounds__(kThreads)
    CopyBetweenRanks(const __grid_constant__ DeviceCopy copy) {
  AwaitRanks(copy);
  const int64_t vectors = copy.bytes / int64_t{sizeof(int4)};
  for (int rank = 0; rank < copy.ranks; ++rank) {
    const auto* source = reinterpret_cast<const int4*>(copy.sources[rank]);
    auto* target = reinterpret_cast<int4*>(copy.targets[rank]);
    if (source == target) continue;
    for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < vectors; i += gridDim.x * kThreads) {
      target[i] = __ldcg(source + i);
    }
  }
  AwaitRanks(copy);
}

}  // namespace

cudaError_t LoadDeviceCopy() {
  cudaFuncAttributes attributes;
  return cudaFuncGetAttributes(&attributes, CopyBetweenRanks);
}

// A plain launch, which overlaps neither neighbour: what it waits for must be free to run.
cudaError_t LaunchDeviceCopy(const Queue& queue, const DeviceCopy& copy) {
  const cudaLaunchConfig_t config = {
      .gridDim = dim3(kDeviceCopyBlocks), .blockDim = dim3(kThreads), .stream = queue.stream};
  return cudaLaunchKernelEx(&config, CopyBetweenRanks, copy);
}

}  // namespace reprise::cuda
