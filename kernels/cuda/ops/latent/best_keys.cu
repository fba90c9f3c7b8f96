// A radix selection. The order of the last key kept is found a byte at a time from the top, and
// then the keys are written. Each warp has one stretch of the row throughout. Where rows are few, a
// cluster of blocks shares each. Only integers are added, so the division cannot change the result.
#include <algorithm>
#include <bit>

#include "kernels/cuda/device/selection.cuh"
#include "kernels/cuda/ops/latent/best_keys.h"

namespace reprise::cuda {
namespace {

constexpr int kDigitBits = 8;
constexpr int kDigits = 1 << kDigitBits;
constexpr int kPasses = 32 / kDigitBits;
constexpr int kHeldKeys = 8192;  // In a block's shared memory. Each pass reads any others anew.
constexpr int kRoundKeys = kWarpSize * kScoreVector;  // What a warp takes at once.

// The blocks that share a row. More than one must be a cluster.
struct Team {
  int blocks;

  __device__ int rank() const { return blockIdx.x & (blocks - 1); }

  __device__ void Synchronize() const { blocks > 1 ? SynchronizeCluster() : __syncthreads(); }

  template <typename T>
  __device__ T* InBlock(int block, T* shared) const {
    return blocks > 1 ? cuda::InBlock(block, shared) : shared;
  }
};

// Of consecutive keys. A place that has no candidate gets 0, below even NaN, and so is never kept.
struct alignas(16) Orders {
  uint32_t of[kScoreVector];
};

// One warp's part of the candidates [begin, end) of a row of scores.
template <int kThreads>
class Stretch {
 public:
  static constexpr int kWarps = kThreads / kWarpSize;
  static constexpr int kHeldRounds = kHeldKeys / kRoundKeys / kWarps;
  using Held = Orders[kHeldRounds][kThreads];  // A thread reads only what it wrote.

  __device__ Stretch(const float* scores, int begin, int end, Team team, Held& held)
      : scores_(scores),
        begin_(begin),
        end_(end),
        index_(team.rank() * kWarps + WarpIndex()),
        rounds_(CeilDiv(end, team.blocks * kWarps * kRoundKeys)),
        held_(held) {}

  // Among the team's stretches, which ascend.
  __device__ int index() const { return index_; }

  // Comes before ForEach.
  __device__ void Hold() const {
    Read(0, min(rounds_, kHeldRounds),
         [&](int round, const Orders& orders) { held_[round][threadIdx.x] = orders; });
  }

  // The whole warp calls `visit(first_key, orders)` together, for rising keys.
  template <typename Visit>
  __device__ void ForEach(const Visit& visit) const {
#pragma unroll 2
    for (int round = 0; round < min(rounds_, kHeldRounds); ++round) {
      const Orders orders = held_[round][threadIdx.x];
      visit(FirstKey(round), orders);
    }
    Read(kHeldRounds, rounds_,
         [&](int round, const Orders& orders) { visit(FirstKey(round), orders); });
  }

 private:
  __device__ int FirstKey(int round) const {
    return (index_ * rounds_ + round) * kRoundKeys + LaneIndex() * kScoreVector;
  }

  template <typename Visit>
  __device__ void Read(int first_round, int end_round, const Visit& visit) const {
    constexpr int kAtOnce = 4;  // Loads in flight, to cover L2's latency.
#pragma unroll 1
    for (int round = first_round; round < end_round; round += kAtOnce) {
      float4 loaded[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int key = min(FirstKey(min(round + i, end_round - 1)), end_ - 1);
        loaded[i] = __ldcg(reinterpret_cast<const float4*>(scores_) + key / kScoreVector);
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (round + i < end_round) visit(round + i, OrdersOf(loaded[i], FirstKey(round + i)));
      }
    }
  }

  __device__ Orders OrdersOf(float4 vector, int first_key) const {
    const float scores[kScoreVector] = {vector.x, vector.y, vector.z, vector.w};
    Orders orders;
#pragma unroll
    for (int i = 0; i < kScoreVector; ++i) {
      const bool candidate = first_key + i >= begin_ && first_key + i < end_;
      orders.of[i] = candidate ? max(OrderOf(scores[i]), 1U) : 0;
    }
    return orders;
  }

  const float* const scores_;
  const int begin_;
  const int end_;
  const int index_;
  const int rounds_;
  Held& held_;
};

// For a whole warp. `counts` has the keys that match `so_far`, by their next digit.
__device__ Threshold WithNextDigit(Threshold so_far, const int* counts) {
  constexpr int kLaneDigits = kDigits / kWarpSize;
  const int top = kDigits - 1 - LaneIndex() * kLaneDigits;
  int own[kLaneDigits];
  int sum = 0;
#pragma unroll
  for (int i = 0; i < kLaneDigits; ++i) sum += own[i] = counts[top - i];
  int reached = SumOfLowerLanes(sum);
  // The digits that are kept whole come first, and the next one is the threshold's.
  int whole_digits = 0;
  int whole_keys = 0;
#pragma unroll
  for (const int count : own) {
    reached += count;
    if (reached < so_far.ties) ++whole_digits, whole_keys += count;
  }
  return {so_far.order * kDigits + (kDigits - 1 - __reduce_add_sync(kAllLanes, whole_digits)),
          so_far.ties - __reduce_add_sync(kAllLanes, whole_keys)};
}

// Each pass has its own counts, since a slower block may still be reading those of the last.
struct alignas(16) DigitCounts {
  // Must start as zeros. Keys that are out of the running go past the digits, where nothing reads:
  // a warp's increments of one address count as one, which is cheaper than a branch for each key.
  int of_block[kPasses][kDigits + 4];
  int of_team[kDigits];
};

template <int kThreads>
__device__ Threshold FindThreshold(const Stretch<kThreads>& stretch, Team team, int wanted,
                                   DigitCounts& counts) {
  static_assert(kThreads >= kDigits);
  Threshold so_far = {0, wanted};
#pragma unroll 1
  for (int pass = 0; pass < kPasses; ++pass) {
    const int shift = 32 - kDigitBits * (pass + 1);
    int* own = counts.of_block[pass];
    stretch.ForEach([&](int, const Orders& orders) {
#pragma unroll
      for (const uint32_t order : orders.of) {
        const uint32_t digit = (order >> shift) ^ (so_far.order * kDigits);
        atomicAdd(&own[min(digit, uint32_t{kDigits})], 1);
      }
    });
    team.Synchronize();
    if (team.blocks > 1) {
      if (threadIdx.x < kDigits) {
        int sum = 0;
#pragma unroll
        for (int block = 0; block < kMostClusterBlocks; ++block) {
          const int count = *team.InBlock(min(block, team.blocks - 1), &own[threadIdx.x]);
          sum += block < team.blocks ? count : 0;
        }
        counts.of_team[threadIdx.x] = sum;
      }
      __syncthreads();
    }
    so_far = WithNextDigit(so_far, team.blocks > 1 ? counts.of_team : own);
  }
  return so_far;
}

// Counts of keys, by how their orders compare with the threshold's.
struct alignas(8) Tally {
  int above = 0;
  int equal = 0;

  __device__ void Add(const Orders& orders, Threshold threshold) {
#pragma unroll
    for (const uint32_t order : orders.of) {
      above += order > threshold.order;
      equal += order == threshold.order;
    }
  }

  __device__ Tally OfWarp() const {
    return {__reduce_add_sync(kAllLanes, above), __reduce_add_sync(kAllLanes, equal)};
  }
};

// No block touches another's memory after this, so each may then end when it likes.
template <int kThreads>
__device__ Tally TallyEarlierStretches(const Stretch<kThreads>& stretch, Team team,
                                       Threshold threshold) {
  __shared__ int2 tallies[kMostClusterBlocks * Stretch<kThreads>::kWarps];
  Tally own;
  stretch.ForEach([&](int, const Orders& orders) { own.Add(orders, threshold); });
  own = own.OfWarp();
  if (LaneIndex() < team.blocks) {
    *team.InBlock(LaneIndex(), &tallies[stretch.index()]) = {own.above, own.equal};
  }
  team.Synchronize();
  Tally earlier;
  for (int i = LaneIndex(); i < stretch.index(); i += kWarpSize) {
    earlier.above += tallies[i].x, earlier.equal += tallies[i].y;
  }
  return earlier.OfWarp();
}

// Ties go to the lowest keys.
template <int kThreads>
__device__ void WriteKept(const Stretch<kThreads>& stretch, Threshold threshold, Tally earlier,
                          int32_t* selection) {
  stretch.ForEach([&](int first_key, const Orders& orders) {
    // A round's counts are small, so one scan serves both.
    constexpr int kHalfBits = 16;
    const auto advanced = [&](int both) {
      return Tally{earlier.above + (both >> kHalfBits),
                   earlier.equal + (both & ((1 << kHalfBits) - 1))};
    };
    Tally own;
    own.Add(orders, threshold);
    const int both = own.above << kHalfBits | own.equal;
    const int up_to_lane = SumOfLowerLanes(both) + both;
    const Tally before = advanced(up_to_lane - both);
    earlier = advanced(__shfl_sync(kAllLanes, up_to_lane, kWarpSize - 1));

    int place = before.above + min(before.equal, threshold.ties);
    int ties_left = threshold.ties - before.equal;
#pragma unroll
    for (int i = 0; i < kScoreVector; ++i) {
      const bool tied = orders.of[i] == threshold.order;
      if (orders.of[i] > threshold.order || (tied && ties_left > 0)) {
        selection[place++] = first_key + i;
      }
      ties_left -= tied;
    }
  });
}

template <int kThreads>
__global__ void __launch_bounds__(kThreads)
    SelectBest(const __grid_constant__ LatentContext context, int32_t* selections, Wave wave,
               Team team) {
  __shared__ typename Stretch<kThreads>::Held held;
  __shared__ DigitCounts counts;
  AllowNextKernel();
  const int scored_row = blockIdx.x / team.blocks;
  const int row = wave.first + scored_row;
  const DeviceSpan<RowView> rows = context.step->rows;
  const int keys = row < rows.size ? context.shape.CandidateKeys(rows.data[row].position) : 0;
  const int first_key = context.shape.first_key;
  const int wanted = context.shape.index_topk;
  int32_t* selection = selections + int64_t{row} * wanted;
  if (keys <= wanted) {
    if (team.rank() > 0) return;
    AwaitEarlierKernels();
    for (int key = threadIdx.x; key < keys; key += kThreads) selection[key] = first_key + key;
    return;
  }
  for (auto& of_pass : counts.of_block) {
    if (threadIdx.x < kDigits) of_pass[threadIdx.x] = 0;
  }
  __syncthreads();
  const Stretch<kThreads> stretch(context.scores + int64_t{scored_row} * context.score_columns,
                                  first_key, first_key + keys, team, held);
  AwaitEarlierKernels();
  stretch.Hold();
  const Threshold threshold = FindThreshold(stretch, team, wanted, counts);
  WriteKept(stretch, threshold, TallyEarlierStretches(stretch, team, threshold), selection);
}

template <int kThreads>
cudaError_t LaunchTeams(const Queue& queue, const LatentContext& context, int32_t* selections,
                        Wave wave, Team team) {
  const dim3 grid((wave.end - wave.first) * team.blocks);
  return Launch<SelectBest<kThreads>>(queue, {grid, kThreads, {}, team.blocks}, context, selections,
                                      wave, team);
}

}  // namespace

cudaError_t LaunchSelectBest(const Queue& queue, const LatentContext& context, int32_t* selections,
                             Wave wave) {
  const unsigned blocks_for_row = 2 * queue.multiprocessors / (wave.end - wave.first);
  // Every warp repeats the work between passes, so rows that fill the GPU anyway take fewer.
  if (blocks_for_row == 0) return LaunchTeams<256>(queue, context, selections, wave, {1});
  // A row that one block can hold is not worth a cluster's barriers.
  const bool share = queue.hopper && context.max_context > kHeldKeys;
  const Team team = {share ? std::min<int>(std::bit_floor(blocks_for_row), kMostClusterBlocks) : 1};
  return LaunchTeams<512>(queue, context, selections, wave, team);
}

}  // namespace reprise::cuda
