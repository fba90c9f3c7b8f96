// A radix selection by a whole cluster: the order of the k-th highest value is found a byte at a
// time from the top. Only integers are added, so how the values are divided cannot change it.
#pragma once

#include "kernels/cuda/device/selection.cuh"

namespace reprise::cuda {

// The k highest values are those above `order`, and `ties` of those equal to it.
struct Threshold {
  uint32_t order;
  int ties;
};

// All threads of the cluster make one, and call Find once.
class ThresholdFinder {
 public:
  // Whether a block of so many threads has one for each digit, as it must.
  static constexpr bool Suits(int threads) { return threads >= kDigits; }

  __device__ ThresholdFinder() {
    for (auto& of_pass : Counts().of_block) {
      if (threadIdx.x < kDigits) of_pass[threadIdx.x] = 0;
    }
    __syncthreads();
  }

  // `for_each_order(visit)` calls `visit` with the OrderOf each of this thread's values, of which
  // the cluster has at least `k`. The blocks must synchronise again before any of them ends.
  template <typename ForEachOrder>
  __device__ Threshold Find(int k, const ForEachOrder& for_each_order) const {
    Threshold so_far = {0, k};
#pragma unroll 1
    for (int pass = 0; pass < kPasses; ++pass) {
      const int shift = 32 - kDigitBits * (pass + 1);
      int* own = Counts().of_block[pass];
      for_each_order([&](uint32_t order) {
        const uint32_t digit = (order >> shift) ^ (so_far.order * kDigits);
        atomicAdd(&own[min(digit, uint32_t{kDigits})], 1);
      });
      so_far = WithNextDigit(so_far, OfCluster(own));
    }
    return so_far;
  }

 private:
  static constexpr int kDigitBits = 8;
  static constexpr int kDigits = 1 << kDigitBits;
  static constexpr int kPasses = 32 / kDigitBits;

  // Each pass has its own counts, since a slower block may still be reading those of the last.
  struct alignas(16) DigitCounts {
    // Values that are out of the running go past the digits, where nothing reads: a warp's
    // increments of one address count as one, which is cheaper than a branch for each value.
    int of_block[kPasses][kDigits + 4];
    int of_cluster[kDigits];
  };

  __device__ static DigitCounts& Counts() {
    __shared__ DigitCounts counts;
    return counts;
  }

  __device__ static const int* OfCluster(int* of_block) {
    SynchronizeBlockOrCluster();
    const int blocks = ClusterBlocks();
    if (blocks == 1) return of_block;
    if (threadIdx.x < kDigits) {
      int sum = 0;
#pragma unroll
      for (int block = 0; block < kMostClusterBlocks; ++block) {
        const int count = *InBlock(min(block, blocks - 1), &of_block[threadIdx.x]);
        sum += block < blocks ? count : 0;
      }
      Counts().of_cluster[threadIdx.x] = sum;
    }
    __syncthreads();
    return Counts().of_cluster;
  }

  // For a whole warp. `counts` has the values that match `so_far`, by their next digit.
  __device__ static Threshold WithNextDigit(Threshold so_far, const int* counts) {
    constexpr int kLaneDigits = kDigits / kWarpSize;
    const int top = kDigits - 1 - LaneIndex() * kLaneDigits;
    int own[kLaneDigits];
    int sum = 0;
#pragma unroll
    for (int i = 0; i < kLaneDigits; ++i) sum += own[i] = counts[top - i];
    int reached = SumOfLowerLanes(sum);
    // The digits that are kept whole come first, and the next one is the threshold's.
    int whole_digits = 0;
    int whole_values = 0;
#pragma unroll
    for (const int count : own) {
      reached += count;
      if (reached < so_far.ties) ++whole_digits, whole_values += count;
    }
    return {so_far.order * kDigits + (kDigits - 1 - __reduce_add_sync(kAllLanes, whole_digits)),
            so_far.ties - __reduce_add_sync(kAllLanes, whole_values)};
  }
};

}  // namespace reprise::cuda
