// The orders and running counts with which kernels pick out the highest floats, with no sort.
#pragma once

#include "kernels/cuda/device/math.cuh"
#include "kernels/numerics/ranking.h"

namespace reprise::cuda {

// Unsigned integers in the order of the floats, as RankOf has it: -0 equals +0, and NaN is lowest.
__device__ inline uint32_t OrderOf(float value) { return RankOf(value, 0) >> 32; }
__device__ inline float FloatOfOrder(uint32_t order) {
  constexpr uint32_t kZero = 0x80000000U;
  return FloatFromBits(order >= kZero ? order - kZero : kZero | (kZero - order));
}

// The sum of `value` over the lanes below this one.
__device__ inline int SumOfLowerLanes(int value) {
  int sum = value;
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const int lower = __shfl_up_sync(kAllLanes, sum, distance);
    if (LaneIndex() >= distance) sum += lower;
  }
  return sum - value;
}

// The sum of `value` over the threads of the block below this one.
__device__ inline int SumOfLowerThreads(int value) {
  __shared__ int of_warp[kWarpSize];
  const int in_warp = SumOfLowerLanes(value);
  if (LaneIndex() == kWarpSize - 1) of_warp[threadIdx.x / kWarpSize] = in_warp + value;
  __syncthreads();
  const int lower_warp = LaneIndex() < threadIdx.x / kWarpSize ? of_warp[LaneIndex()] : 0;
  __syncthreads();
  return ReduceLanes<kWarpSize>(lower_warp, Plus{}) + in_warp;
}

}  // namespace reprise::cuda
