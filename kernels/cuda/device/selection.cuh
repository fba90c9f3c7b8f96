// Finding the highest of a row of floats with a whole block, exactly and with no sort.
#pragma once

#include "kernels/cuda/device/math.cuh"
#include "kernels/numerics/ranking.h"

namespace reprise::cuda {

inline constexpr int kSelectionThreads = 1024;

// Unsigned integers in the order of the floats, as RankOf has it: -0 equals +0, and NaN is lowest.
__device__ inline uint32_t OrderOf(float value) { return RankOf(value, 0) >> 32; }
__device__ inline float FloatOfOrder(uint32_t order) {
  constexpr uint32_t kZero = 0x80000000U;
  return FloatFromBits(order >= kZero ? order - kZero : kZero | (kZero - order));
}

struct Values {
  const float* data;
  int size;

  // Calls `visit(index, value)` for this thread's share.
  template <typename Visit>
  __device__ void ForEach(const Visit& visit) const {
    constexpr int kAtOnce = 8;  // Loads in flight, to cover L2's latency.
    for (int first = threadIdx.x; first < size; first += kAtOnce * kSelectionThreads) {
      float value[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        value[i] = data[min(first + i * kSelectionThreads, size - 1)];
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i * kSelectionThreads < size) visit(first + i * kSelectionThreads, value[i]);
      }
    }
  }
};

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

// The k highest values are those above `order`, and `ties` of those equal to it.
struct Threshold {
  uint32_t order;
  int ties;
};

// Found a digit at a time from the top. `k` is from 1 to values.size.
__device__ inline Threshold KthHighest(Values values, int k) {
  constexpr int kDigitBits = 8;
  constexpr int kDigits = 1 << kDigitBits;
  __shared__ int counts[kDigits];
  __shared__ Threshold found;
  Threshold so_far = {0, k};
  const int digit = kDigits - 1 - threadIdx.x;  // Negative in threads that have none.
  for (int shift = 32 - kDigitBits; shift >= 0; shift -= kDigitBits) {
    if (digit >= 0) counts[digit] = 0;
    __syncthreads();
    values.ForEach([&](int, float value) {
      const uint32_t digits = OrderOf(value) >> shift;
      if (digits / kDigits == so_far.order) atomicAdd(&counts[digits % kDigits], 1);
    });
    __syncthreads();
    const int count = digit >= 0 ? counts[digit] : 0;
    const int above = SumOfLowerThreads(count);
    if (above < so_far.ties && so_far.ties <= above + count) {
      found = {so_far.order * kDigits + digit, so_far.ties - above};
    }
    __syncthreads();
    so_far = found;
  }
  return so_far;
}

}  // namespace reprise::cuda
