// The order of the last key kept is found, and then the keys are written. Each warp has one stretch
// of the row throughout. Where rows are few, a cluster of blocks shares each.
#include <algorithm>
#include <bit>

#include "kernels/cuda/device/threshold.cuh"
#include "kernels/cuda/ops/latent/best_keys.h"

namespace reprise::cuda {
namespace {

constexpr int kHeldKeys = 8192;  // In a block's shared memory. Each pass reads any others anew.
constexpr int kRoundKeys = kWarpSize * kScoreVector;  // What a warp takes at once.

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

  __device__ Stretch(const float* scores, int begin, int end, Held& held)
      : scores_(scores),
        begin_(begin),
        end_(end),
        index_(PlaceInCluster() * kWarps + WarpIndex()),
        rounds_(CeilDiv(end, ClusterBlocks() * kWarps * kRoundKeys)),
        held_(held) {}

  // Among the cluster's stretches, which ascend.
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
__device__ Tally TallyEarlierStretches(const Stretch<kThreads>& stretch, Threshold threshold) {
  __shared__ int2 tallies[kMostClusterBlocks * Stretch<kThreads>::kWarps];
  Tally own;
  stretch.ForEach([&](int, const Orders& orders) { own.Add(orders, threshold); });
  own = own.OfWarp();
  if (LaneIndex() < ClusterBlocks()) {
    int2* const tally = &tallies[stretch.index()];
    *(ClusterBlocks() > 1 ? InBlock(LaneIndex(), tally) : tally) = {own.above, own.equal};
  }
  SynchronizeBlockOrCluster();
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
    SelectBest(const __grid_constant__ LatentContext context, int32_t* selections, Wave wave) {
  __shared__ typename Stretch<kThreads>::Held held;
  AllowNextKernel();
  const int scored_row = blockIdx.x / ClusterBlocks();
  const int row = wave.first + scored_row;
  const DeviceSpan<RowView> rows = context.step->rows;
  const int keys = row < rows.size ? context.shape.CandidateKeys(rows.data[row].position) : 0;
  const int first_key = context.shape.first_key;
  const int wanted = context.shape.index_topk;
  int32_t* selection = selections + int64_t{row} * wanted;
  if (keys <= wanted) {
    if (PlaceInCluster() > 0) return;
    AwaitEarlierKernels();
    for (int key = threadIdx.x; key < keys; key += kThreads) selection[key] = first_key + key;
    return;
  }
  static_assert(ThresholdFinder::Suits(kThreads));
  const ThresholdFinder finder;
  const Stretch<kThreads> stretch(context.scores + int64_t{scored_row} * context.score_columns,
                                  first_key, first_key + keys, held);
  AwaitEarlierKernels();
  stretch.Hold();
  const Threshold threshold = finder.Find(wanted, [&](const auto& visit) {
    stretch.ForEach([&](int, const Orders& orders) {
#pragma unroll
      for (const uint32_t order : orders.of) visit(order);
    });
  });
  WriteKept(stretch, threshold, TallyEarlierStretches(stretch, threshold), selection);
}

template <int kThreads>
cudaError_t LaunchClusters(const Queue& queue, const LatentContext& context, int32_t* selections,
                           Wave wave, int cluster) {
  const dim3 grid((wave.end - wave.first) * cluster);
  return Launch<SelectBest<kThreads>>(queue, {grid, kThreads, {}, cluster}, context, selections,
                                      wave);
}

}  // namespace

cudaError_t LaunchSelectBest(const Queue& queue, const LatentContext& context, int32_t* selections,
                             Wave wave) {
  const unsigned blocks_for_row = 2 * queue.multiprocessors / (wave.end - wave.first);
  // Every warp repeats the work between passes, so rows that fill the GPU anyway take fewer.
  if (blocks_for_row == 0) return LaunchClusters<256>(queue, context, selections, wave, 1);
  // A row that one block can hold is not worth a cluster's barriers.
  const bool share = queue.hopper && context.max_context > kHeldKeys;
  const int cluster = share ? std::min<int>(std::bit_floor(blocks_for_row), kMostClusterBlocks) : 1;
  return LaunchClusters<512>(queue, context, selections, wave, cluster);
}

}  // namespace reprise::cuda
