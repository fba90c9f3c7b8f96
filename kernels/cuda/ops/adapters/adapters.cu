// With few rows, latency decides what adapters cost. So these kernels take few registers, to fit
// beside a product, and do all that they can before the kernels ahead of them have ended.
//
// The factors are the left operand and a tile's rows the right, whose short side suits the few rows
// that an adapter has in a decode step.
#include "kernels/cuda/device/l2.cuh"
#include "kernels/cuda/device/sm80.cuh"
#include "kernels/cuda/ops/adapters/adapters.h"

namespace reprise::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kRunInputs = 256;
constexpr int kLoadInputs = 4 * kVectorElements;  // What four lanes load of a row at once.
// Beyond this, a step has more work than the GPU has room for, and nothing is fetched ahead.
constexpr int kFewRows = 256;
static_assert(kAdapterTileRows == 8 && kRankGroup == 8 && kGateRun == 8 && kAdapterPanel == 32);

// Without AwaitEarlierKernels, L1 may still hold what an earlier kernel read there.
__device__ Bf16Vector LoadPastL1(const Bf16* source) {
  const uint4 words = __ldcg(reinterpret_cast<const uint4*>(source));
  return {{words.x, words.y, words.z, words.w}};
}

// sums (16 x 8) += left (16 x 16) * right (16 x 8), laid out as for MultiplyAdd.
__device__ void MultiplyAddHalf(const Fragments& left, Bf16Pair low, Bf16Pair high,
                                float (&sums)[4]) {
  float both[8] = {sums[0], sums[1], sums[2], sums[3]};
  MultiplyAdd(left, {{low, high, 0, 0}}, both);
#pragma unroll
  for (int i = 0; i < 4; ++i) sums[i] = both[i];
}

__device__ Bf16* ShrunkOf(const AdaptedProduct& adapted, int row, int vector) {
  return adapted.shrunk + (int64_t{row} * kShrunkVectors + vector) * kMaxAdapterRank;
}

// One run, for kRankGroup rows of A. Lane 4g + t gives row g of each operand, where `x` is null if
// the tile has no such row, and gets the sums of A's row g with the tile's rows 2t and 2t + 1.
__device__ float2 MultiplyRun(const Bf16* a, const Bf16* x, int begin, int end) {
  constexpr int kLoads = kRunInputs / kLoadInputs;
  Bf16Vector left[kLoads];
  Bf16Vector right[kLoads];
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    const int at = begin + i * kLoadInputs + LaneIndex() % 4 * kVectorElements;
    left[i] = at < end ? LoadVector(a + at) : Bf16Vector{};
    right[i] = at < end && x != nullptr ? LoadPastL1(x + at) : Bf16Vector{};
  }
  float sums[4] = {};
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
#pragma unroll
    for (int pair = 0; pair < 4; pair += 2) {
      MultiplyAddHalf({{left[i].pairs[pair], 0, left[i].pairs[pair + 1], 0}}, right[i].pairs[pair],
                      right[i].pairs[pair + 1], sums);
    }
  }
  return {sums[0], sums[1]};
}

// With the whole block: kRankGroup elements of one vector t, for each of a tile's rows.
__device__ void ShrinkGroup(const AdaptedProduct& adapted, const AdapterTile& tile,
                            const BlockFactors& factors, int vector, int first_rank) {
  __shared__ float of_warp[kWarps][kAdapterTileRows * kRankGroup];
  const ProductShape& shape = adapted.product.shape;
  const int slice = vector % shape.slices;
  const int end = shape.slice_ends[slice];
  const int warp = WarpIndex();
  const int g = LaneIndex() / 4;
  const int t = LaneIndex() % 4;
  const Bf16* a = factors.a + int64_t{first_rank + g} * shape.inputs;
  const Bf16* x =
      g < tile.count ? adapted.product.x + int64_t{tile.rows[g]} * shape.x_columns : nullptr;
  const int own_row = threadIdx.x / kRankGroup;

  float total = 0;
  for (int begin = shape.SliceBegin(slice); begin < end; begin += kWarps * kRunInputs) {
    const int runs = min(kWarps, CeilDiv(end - begin, kRunInputs));
    if (warp < runs) {
      const float2 sums = MultiplyRun(a, x, begin + warp * kRunInputs, end);
      of_warp[warp][2 * t * kRankGroup + g] = sums.x;
      of_warp[warp][(2 * t + 1) * kRankGroup + g] = sums.y;
    }
    __syncthreads();
    if (own_row < kAdapterTileRows) {
      for (int run = 0; run < runs; ++run) total += of_warp[run][threadIdx.x];
    }
    __syncthreads();
  }
  if (own_row < tile.count) {
    ShrunkOf(adapted, tile.rows[own_row], vector)[first_rank + threadIdx.x % kRankGroup] =
        ToBf16(factors.scale * total);
  }
}

// A job is for one block: a vector t of a tile or, if there are blocks to spare, some of its ranks.
class ShrinkJobs {
 public:
  __device__ ShrinkJobs(const AdaptedProduct& adapted, const AdapterTiles& tiles)
      : adapted_(adapted),
        tiles_(tiles.all.data),
        vectors_(tiles.adapted * adapted.vectors()),
        sharers_(max(1, static_cast<int>(gridDim.x) / max(vectors_, 1))) {}

  __device__ int count() const { return vectors_ * sharers_; }

  __device__ void FetchFactors(int job) const {
    const ProductShape& shape = adapted_.product.shape;
    ForEachGroup(job, [&](const AdapterTile&, const BlockFactors& factors, int vector, int rank) {
      const int slice = vector % shape.slices;
      const int begin = shape.SliceBegin(slice);
      PrefetchToL2(factors.a + int64_t{rank + WarpIndex()} * shape.inputs + begin,
                   (shape.slice_ends[slice] - begin) * sizeof(Bf16), LaneIndex(), kWarpSize);
    });
  }

  __device__ void Do(int job) const {
    ForEachGroup(job, [&](const AdapterTile& tile, const BlockFactors& factors, int vector,
                          int rank) { ShrinkGroup(adapted_, tile, factors, vector, rank); });
  }

 private:
  template <typename Visit>
  __device__ void ForEachGroup(int job, const Visit& visit) const {
    const AdapterTile& tile = tiles_[job % vectors_ / adapted_.vectors()];
    const int vector = job % adapted_.vectors();
    const int block = adapted_.blocks.first + vector / adapted_.product.shape.slices;
    const BlockFactors factors = FactorsOf(adapted_.adapters, tile.adapter, block);
    for (int rank = job / vectors_ * kRankGroup; rank < factors.rank;
         rank += sharers_ * kRankGroup) {
      visit(tile, factors, vector, rank);
    }
  }

  const AdaptedProduct& adapted_;
  const AdapterTile* const tiles_;
  const int vectors_;
  const int sharers_;
};

__global__ void __launch_bounds__(kThreads, 3)
    Shrink(const __grid_constant__ AdaptedProduct adapted) {
  AllowNextKernel();
  const ShrinkJobs jobs(adapted, *adapted.tiles);
  if (adapted.product.shape.rows <= kFewRows) {
    for (int job = blockIdx.x; job < jobs.count(); job += gridDim.x) jobs.FetchFactors(job);
  }
  AwaitEarlierKernels();
  for (int job = blockIdx.x; job < jobs.count(); job += gridDim.x) jobs.Do(job);
}

// A panel of B, and the vector t that it multiplies.
struct Panel {
  const Bf16* b = nullptr;
  int rank = 0;
  int vector = 0;
};

// Of a panel's outputs, lane 4g + t has 4g to 4g + 3, for the tile's rows 2t and 2t + 1.
struct PairPlace {
  int panels = 0;  // In how many of the two the lane has outputs.
  int slice = 0;
  int output = 0;  // Its first, in the product's result.
};

// What a warp does at once: the same panel of the gate and of "up", or two neighbours in a block.
struct PanelPair {
  Panel panels[2];
  PairPlace place;
};

struct PairValues {
  uint2 of[2][2];  // By panel and row.
};

struct PairDeltas {
  float of[2][2][4];  // By panel and pair of the lane's outputs, as MultiplyAddHalf leaves them.
};

// One warp's pairs, which are all of one tile. A block's warps take the same panels for
// neighbouring tiles, which in a prefill have the same adapter, so that L1 serves all but one.
template <bool kGated>
class Expansion {
 public:
  __device__ Expansion(const AdaptedProduct& adapted, const AdapterTiles& tiles)
      : adapted_(adapted) {
    const int count = kGated ? tiles.all.size : tiles.adapted;
    const int warp = blockIdx.x * kWarps + WarpIndex();
    stride_ = static_cast<int>(gridDim.x) * kWarps / max(count, 1);
    if (warp >= count * stride_) return;
    first_ = warp / count;
    for (int block = 0; block < blocks(); ++block) end_ += PairsOfBlock(block);
    const AdapterTile& tile = tiles.all.data[warp % count];
    const auto row = [&](int index) { return index < tile.count ? tile.rows[index] : -1; };
    adapter_ = tile.adapter;
    operand_row_ = row(LaneIndex() / 4);
    result_rows_[0] = row(LaneIndex() % 4 * 2);
    result_rows_[1] = row(LaneIndex() % 4 * 2 + 1);
  }

  __device__ void FetchFactors() const {
    for (int index = first_; index < end_; index += stride_) {
      const PanelPair pair = PairAt(index);
#pragma unroll
      for (const Panel& panel : pair.panels) {
        PrefetchToL2(panel.b, panel.rank * kAdapterPanel * sizeof(Bf16), LaneIndex(), kWarpSize);
      }
    }
  }

  // Does the first two pairs, of which only the last addition awaits the earlier kernels. So each
  // t must be ready.
  __device__ void RunAhead() {
    PairPlace places[2];
    PairDeltas deltas[2];
#pragma unroll
    for (int i = 0; i < 2; ++i, first_ += stride_) {
      const PanelPair pair = PairAt(first_);
      places[i] = pair.place;
      deltas[i] = Multiply(pair.panels);
    }
    AwaitEarlierKernels();
    const PairValues values[2] = {Load(places[0]), Load(places[1])};
#pragma unroll
    for (int i = 0; i < 2; ++i) AddAndStore(places[i], values[i], deltas[i]);
  }

  // Does the pairs that are left.
  __device__ void Run() const {
    for (int index = first_; index < end_; index += stride_) {
      const PanelPair pair = PairAt(index);
      const PairValues values = Load(pair.place);
      AddAndStore(pair.place, values, Multiply(pair.panels));
    }
  }

 private:
  __device__ const ProductShape& shape() const { return adapted_.product.shape; }
  __device__ int blocks() const { return kGated ? 1 : adapted_.blocks.count; }

  __device__ int PairsOfBlock(int block) const {
    return CeilDiv(adapted_.blocks.Outputs(block), (kGated ? 1 : 2) * kAdapterPanel) *
           shape().slices;
  }

  // Past the end, it is empty.
  __device__ PanelPair PairAt(int index) const {
    if (index >= end_) return {};
    int block = 0;
    while (block + 1 < blocks() && index >= PairsOfBlock(block)) index -= PairsOfBlock(block++);
    const int slice = kGated ? 0 : index % shape().slices;
    const int first = (kGated ? index : index / shape().slices * 2) * kAdapterPanel;
    const int own = LaneIndex() / 4 * 4;
    const int outputs = adapted_.blocks.Outputs(block);
    PanelPair pair = {.place = {0, slice, adapted_.blocks.Begin(block) + first + own}};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int its_block = kGated ? half : block;
      const int output = kGated ? first : first + half * kAdapterPanel;
      const BlockFactors factors =
          FactorsOf(adapted_.adapters, adapter_, adapted_.blocks.first + its_block);
      pair.panels[half] = {factors.b + int64_t{output} * factors.rank,
                           output < outputs ? factors.rank : 0, its_block * shape().slices + slice};
      pair.place.panels += output + own < outputs && (kGated || factors.rank > 0);
    }
    return pair;
  }

  // B t. For a panel of rank 0 it is -0, whose addition changes no bit.
  __device__ PairDeltas Multiply(const Panel (&panels)[2]) const {
    const int g = LaneIndex() / 4;
    const int t = LaneIndex() % 4;
    PairDeltas sums = {};
    for (int first = 0; first < max(panels[0].rank, panels[1].rank); first += 16) {
      Bf16Vector b[2][2];
      Bf16Pair shrunk[2][2];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Panel& panel = panels[i / 2];
        const int column = first + i % 2 * 8 + 2 * t;
        const bool exists = column < panel.rank;
        b[i / 2][i % 2] =
            exists ? LoadVector(panel.b + column * kAdapterPanel + 8 * g) : Bf16Vector{};
        const Bf16* own = ShrunkOf(adapted_, operand_row_, panel.vector) + column;
        shrunk[i / 2][i % 2] =
            exists && operand_row_ >= 0 ? *reinterpret_cast<const Bf16Pair*>(own) : 0;
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int half = i / 2;
        const int pair = i % 2;
        const Bf16Pair* low = b[half][0].pairs + 2 * pair;
        const Bf16Pair* high = b[half][1].pairs + 2 * pair;
        MultiplyAddHalf({{low[0], low[1], high[0], high[1]}}, shrunk[half][0], shrunk[half][1],
                        sums.of[half][pair]);
      }
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      if (kGated && panels[i / 8].rank == 0) sums.of[i / 8][i / 4 % 2][i % 4] = -0.0F;
    }
    return sums;
  }

  __device__ bool Has(const PairPlace& place, int half, int c) const {
    return half < place.panels && result_rows_[c] >= 0;
  }

  // Where the base product left the lane's values.
  __device__ uint2* At(const PairPlace& place, int half, int c) const {
    const int64_t row = place.slice * shape().rows + result_rows_[c];
    Bf16* const result =
        kGated ? adapted_.product.scratch : static_cast<Bf16*>(adapted_.product.out);
    const int offset = kGated ? (place.output / kGateRun + half) * kGateRun : half * kAdapterPanel;
    return reinterpret_cast<uint2*>(result + row * shape().outputs + place.output + offset);
  }

  __device__ PairValues Load(const PairPlace& place) const {
    PairValues values = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (Has(place, i / 2, i % 2)) values.of[i / 2][i % 2] = *At(place, i / 2, i % 2);
    }
    return values;
  }

  __device__ void AddAndStore(const PairPlace& place, const PairValues& values,
                              const PairDeltas& deltas) const {
    const auto sum = [&](int half, int c) -> uint2 {
      const auto add = [&](Bf16Pair y, const float (&of_pair)[4]) {
        return RoundToPair(LowOf(y) + of_pair[c], HighOf(y) + of_pair[2 + c]);
      };
      const uint2 y = values.of[half][c];
      return {add(y.x, deltas.of[half][0]), add(y.y, deltas.of[half][1])};
    };
#pragma unroll
    for (int i = 0; i < (kGated ? 2 : 4); ++i) {
      const int c = i % 2;
      if (!Has(place, i / 2, c)) continue;
      const uint2 y = sum(i / 2, c);
      if (kGated) {
        const uint2 up = sum(1, c);
        const Activation f = shape().activation;
        Bf16* const out = static_cast<Bf16*>(adapted_.product.out) + place.output +
                          int64_t{result_rows_[c]} * (shape().outputs / 2);
        *reinterpret_cast<uint2*>(out) = {Gated(y.x, up.x, f), Gated(y.y, up.y, f)};
      } else {
        *At(place, i / 2, c) = y;
      }
    }
  }

  const AdaptedProduct& adapted_;
  int32_t adapter_ = kNoAdapter;
  int first_ = 0;
  int end_ = 0;
  int stride_ = 0;
  // The lane's rows of the tile, or -1: g for its operand, 2t and 2t + 1 for its results.
  int operand_row_ = -1;
  int result_rows_[2] = {-1, -1};
};

template <bool kGated>
__global__ void __launch_bounds__(kThreads, 3)
    Expand(const __grid_constant__ AdaptedProduct adapted) {
  AllowNextKernel();
  const Expansion<kGated> expansion(adapted, *adapted.tiles);
  if (adapted.product.shape.rows <= kFewRows) expansion.FetchFactors();
  AwaitEarlierKernels();
  expansion.Run();
}

// The same number for the whole block.
__device__ int TakeJob(ShrinkProgress& progress) {
  __shared__ int taken;
  if (threadIdx.x == 0) taken = atomicAdd(&progress.taken, 1);
  __syncthreads();
  return taken;
}

// Blocks take their jobs as they come, so one that waits for another's t waits for a block that is
// running, however few of them the GPU has room for.
template <bool kGated>
__global__ void __maxnreg__(72) ShrinkAndExpand(const __grid_constant__ AdaptedProduct adapted) {
  AllowNextKernel();
  ShrinkProgress& progress = *adapted.progress;
  const AdapterTiles tiles = *adapted.tiles;
  const ShrinkJobs jobs(adapted, tiles);
  Expansion<kGated>(adapted, tiles).FetchFactors();
  for (int job = TakeJob(progress); job < jobs.count(); job = TakeJob(progress)) {
    jobs.FetchFactors(job);
    jobs.Do(job);
    __syncthreads();
    if (threadIdx.x == 0) {
      __threadfence();
      atomicAdd(&progress.finished, 1);
    }
  }

  Expansion<kGated> expansion(adapted, tiles);
  bool is_last = false;
  if (threadIdx.x == 0) {
    const volatile int32_t& finished = progress.finished;
    while (finished < jobs.count()) __nanosleep(64);
    __threadfence();
    is_last = atomicAdd(&progress.finished, 1) == jobs.count() + gridDim.x - 1;
  }
  __syncthreads();
  expansion.RunAhead();
  expansion.Run();
  if (is_last) progress = {};
}

// There is a warp for every tile, however few rows each has.
LaunchShape ExpansionGrid(const Queue& queue, int rows, int waves) {
  return {dim3(max(waves * queue.multiprocessors, CeilDiv(rows, kWarps))), kThreads};
}

}  // namespace

cudaError_t LaunchShrink(const Queue& queue, const AdaptedProduct& adapted) {
  const int rows = adapted.product.shape.rows;
  const int waves = rows <= kFewRows ? 1 : 6;
  return Launch<Shrink>(queue, {dim3(waves * queue.multiprocessors), kThreads}, adapted);
}

cudaError_t LaunchExpand(const Queue& queue, const AdaptedProduct& adapted) {
  const int rows = adapted.product.shape.rows;
  const LaunchShape grid = ExpansionGrid(queue, rows, rows <= kFewRows ? 2 : 12);
  return adapted.product.shape.result == ProductResult::kGated
             ? Launch<Expand<true>>(queue, grid, adapted)
             : Launch<Expand<false>>(queue, grid, adapted);
}

cudaError_t LaunchShrinkAndExpand(const Queue& queue, const AdaptedProduct& adapted) {
  const ProductShape& shape = adapted.product.shape;
  // A block of such a product leaves the registers for two of these, and of most others for one.
  const int waves = shape.rows <= 64 && shape.ordinary() ? 2 : 1;
  const LaunchShape grid = ExpansionGrid(queue, shape.rows, waves);
  return shape.result == ProductResult::kGated
             ? Launch<ShrinkAndExpand<true>>(queue, grid, adapted)
             : Launch<ShrinkAndExpand<false>>(queue, grid, adapted);
}

}  // namespace reprise::cuda
