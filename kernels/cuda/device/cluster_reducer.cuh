#pragma once

#include "kernels/cuda/device/math.cuh"

namespace reprise::cuda {

// ReduceBlock for a whole cluster, all of whose threads make one of these and make the same calls.
// After a call, each sees what the others wrote before it.
class ClusterReducer {
 public:
  // No block may write into another that has yet to start.
  __device__ ClusterReducer() {
    if (ClusterBlocks() > 1) SynchronizeCluster();
  }

  // `Combine` must give the same in any order, and 0 must be neutral.
  template <typename Combine>
  __device__ uint64_t operator()(uint64_t value, const Combine& combine) {
    value = ReduceBlock(value, combine);
    if (ClusterBlocks() == 1) return value;
    // Calls take two arrays in turn, for a block may be one call ahead of another.
    uint64_t* const of_block = Arrays() + (calls_++ % 2) * kMostClusterBlocks;
    if (threadIdx.x < ClusterBlocks()) InBlock(threadIdx.x, of_block)[PlaceInCluster()] = value;
    SynchronizeCluster();
    const int block = LaneIndex() % kMostClusterBlocks;
    return ReduceLanes<kMostClusterBlocks>(block < ClusterBlocks() ? of_block[block] : 0, combine);
  }

 private:
  __device__ static uint64_t* Arrays() {
    __shared__ uint64_t arrays[2 * kMostClusterBlocks];
    return arrays;
  }

  int calls_ = 0;
};

}  // namespace reprise::cuda
