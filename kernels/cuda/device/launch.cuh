// Launching kernels so that neighbours overlap (programmatic dependent launch).
//
// From Hopper on, a kernel may start before the one before it has finished. Until it has called
// AwaitEarlierKernels it may read only what no kernel of this step writes (weights, the step's
// inputs, older KV rows) and may write nothing. At least one block of every kernel must make that
// call, so that a kernel's end implies the end of all before it.
// ProductShape::shares_gpu, ExpertTiles::settled and Attention::side_by_side are the exceptions.
#pragma once

#include <atomic>
#include <cstdint>

#include "kernels/cuda/runtime/queue.h"

namespace reprise::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = 0xFFFFFFFFU;

__device__ inline int LaneIndex() { return threadIdx.x % kWarpSize; }
// Through a shuffle, from which the compiler learns that branches on it do not diverge.
__device__ inline int WarpIndex() { return __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0); }

// A warpgroup is this many consecutive warps.
inline constexpr int kGroupWarps = 4;
inline constexpr int kGroupThreads = kGroupWarps * kWarpSize;

// Uses named barrier 1 + `group`.
__device__ inline void SynchronizeWarpgroup(int group) {
  asm volatile("bar.sync %0, %1;" ::"r"(1 + group), "n"(kGroupThreads) : "memory");
}

inline constexpr int kMostClusterBlocks = 8;  // The largest portable cluster.

// A block that was launched in no cluster is one by itself, as is each before Hopper.
__device__ inline int ClusterBlocks() {
#if __CUDA_ARCH__ >= 900
  return static_cast<int>(__clusterSizeInBlocks());
#else
  return 1;
#endif
}
__device__ inline int PlaceInCluster() { return blockIdx.x & (ClusterBlocks() - 1); }

// A shared variable's copy in a block of this cluster, which must have started.
template <typename T>
__device__ T* InBlock(int block, T* shared) {
#if __CUDA_ARCH__ >= 900
  return static_cast<T*>(__cluster_map_shared_rank(shared, block));
#else
  return shared;
#endif
}

// For all threads of a cluster. Each then sees what the others wrote.
__device__ inline void SynchronizeCluster() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
#else
  __syncthreads();
#endif
}

// The same, and quicker for a block that is by itself.
__device__ inline void SynchronizeBlockOrCluster() {
  ClusterBlocks() == 1 ? __syncthreads() : SynchronizeCluster();
}

__device__ inline void AwaitEarlierKernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The next kernel may start once every block has called this or ended.
__device__ inline void AllowNextKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

#ifdef REPRISE_HOPPER_ONLY
inline constexpr int kMostSharedBytes = 227 << 10;
#else
inline constexpr int kMostSharedBytes = kLeastSharedBytes;
#endif

// A block's dynamic shared memory. It compiles only if it fits each GPU that this file is for.
class SharedBytes {
 public:
  // `declared` is the most that the kernel has as __shared__ variables. Launch holds it to that.
  consteval SharedBytes(size_t dynamic = 0, size_t declared = 1024)
      : dynamic_(static_cast<int>(dynamic)), declared_(declared) {
    if (dynamic + declared > kMostSharedBytes) TooMuchSharedMemory();
  }

  // For a kernel that takes more where the GPU has it.
  SharedBytes RaisedTo(int dynamic) const {
    SharedBytes raised = *this;
    raised.dynamic_ = dynamic;
    return raised;
  }

  int dynamic() const { return dynamic_; }
  // Without dynamic memory, the assembler's own limit on variables is low enough.
  bool Allows(size_t declared) const { return dynamic_ == 0 || declared <= declared_; }

 private:
  static void TooMuchSharedMemory();

  int dynamic_;
  size_t declared_;
};

struct LaunchShape {
  dim3 grid;
  int threads = 0;
  SharedBytes shared;
  int cluster = 1;  // Blocks along x, a power of two.
};

// Lets `kernel` have all the shared memory. Every kernel asks for the same division between shared
// memory and L1, because two that differ cannot be on one multiprocessor at once.
inline cudaError_t AllowAllSharedMemory(const void* kernel, SharedBytes shared, int device) {
  cudaFuncAttributes attributes;
  if (const cudaError_t error = cudaFuncGetAttributes(&attributes, kernel)) return error;
  if (!shared.Allows(attributes.sharedSizeBytes)) return cudaErrorInvalidConfiguration;
  int bytes = 0;
  if (const cudaError_t error =
          cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device)) {
    return error;
  }
  if (const cudaError_t error =
          cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               bytes - static_cast<int>(attributes.sharedSizeBytes))) {
    return error;
  }
  return cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                              cudaSharedmemCarveoutMaxShared);
}

template <auto kKernel, typename... Args>
cudaError_t Launch(const Queue& queue, const LaunchShape& shape, const Args&... args) {
  static std::atomic<uint64_t> prepared_devices = 0;
  const uint64_t device_bit = uint64_t{1} << queue.device;
  if ((prepared_devices & device_bit) == 0) {
    const auto* kernel = reinterpret_cast<const void*>(kKernel);
    if (const cudaError_t error = AllowAllSharedMemory(kernel, shape.shared, queue.device))
      return error;
    prepared_devices |= device_bit;
  }

  cudaLaunchAttribute attributes[2] = {};
  unsigned count = 0;
  if (queue.overlaps) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (shape.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {static_cast<unsigned>(shape.cluster), 1, 1};
  }
  const cudaLaunchConfig_t config = {
      .gridDim = shape.grid,
      .blockDim = dim3(shape.threads),
      .dynamicSmemBytes = static_cast<size_t>(shape.shared.dynamic()),
      .stream = queue.stream,
      .attrs = attributes,
      .numAttrs = count};
  return cudaLaunchKernelEx(&config, kKernel, args...);
}

}  // namespace reprise::cuda
