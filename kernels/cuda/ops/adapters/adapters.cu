// Both kernels lie in the gap between two products, which the next product spends loading its first
// weights. So they take few registers, to fit beside it, and have L2 fetch the adapters' factors
// before the kernels ahead of them have ended.
//
// The factors are the left operand and a tile's rows the right, whose short side suits the few rows
// that an adapter has in a decode step.
#include "kernels/cuda/device/sm80.cuh"
#include "kernels/cuda/ops/adapters/adapters.h"

namespace reprise::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kRunInputs = 256;
constexpr int kLoadInputs = 4 * kVectorElements;  // What four lanes load of a row at once.
constexpr int kLineElements = 128 / sizeof(Bf16);
// Beyond this, a step has more work than the GPU has room for, and nothing is fetched ahead.
constexpr int kFewRows = 256;
static_assert(kAdapterTileRows == 8 && kRankGroup == 8 && kGateRun == 8 && kAdapterPanel == 32);

__device__ void Prefetch(const Bf16* start, int elements, int thread, int threads) {
  for (int i = thread * kLineElements; i < elements; i += threads * kLineElements) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(start + i));
  }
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
    right[i] = at < end && x != nullptr ? LoadVector(x + at) : Bf16Vector{};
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

// A block takes one vector t of one tile. Spare blocks share out its groups of ranks.
__global__ void __launch_bounds__(kThreads, 3)
    Shrink(const __grid_constant__ AdaptedProduct adapted) {
  AllowNextKernel();
  const AdapterTiles tiles = *adapted.tiles;
  const ProductShape& shape = adapted.product.shape;
  const int vectors = tiles.adapted * adapted.vectors();
  const int sharers = max(1, static_cast<int>(gridDim.x) / max(vectors, 1));
  const auto for_each_group = [&](const auto& visit) {
    for (int job = blockIdx.x; job < vectors * sharers; job += gridDim.x) {
      const AdapterTile& tile = tiles.all.data[job % vectors / adapted.vectors()];
      const int vector = job % adapted.vectors();
      const BlockFactors factors =
          FactorsOf(adapted.adapters, tile.adapter, adapted.blocks.first + vector / shape.slices);
      for (int rank = job / vectors * kRankGroup; rank < factors.rank;
           rank += sharers * kRankGroup) {
        visit(tile, factors, vector, rank);
      }
    }
  };
  if (shape.rows <= kFewRows) {
    for_each_group([&](const AdapterTile&, const BlockFactors& factors, int vector, int rank) {
      const int slice = vector % shape.slices;
      const int begin = shape.SliceBegin(slice);
      Prefetch(factors.a + int64_t{rank + WarpIndex()} * shape.inputs + begin,
               shape.slice_ends[slice] - begin, LaneIndex(), kWarpSize);
    });
  }
  AwaitEarlierKernels();
  for_each_group([&](const AdapterTile& tile, const BlockFactors& factors, int vector, int rank) {
    ShrinkGroup(adapted, tile, factors, vector, rank);
  });
}

// A panel of B, and the vector t that it multiplies.
struct Panel {
  const Bf16* b = nullptr;
  int rank = 0;
  int vector = 0;
  int first_output = 0;  // In the block.
};

// Of a panel's outputs, lane 4g + t has 4g to 4g + 3, for the tile's rows 2t and 2t + 1.
struct PanelValues {
  uint2 of_row[2];
};

// What a warp does at once: the same panel of the gate and of "up", or two neighbours in a block.
struct PanelPair {
  int block = 0;  // Of the first.
  Panel panels[2];
};

constexpr int PairsOfBlock(const AdaptedProduct& adapted, int block, bool gated) {
  return CeilDiv(adapted.blocks.Outputs(block), (gated ? 1 : 2) * kAdapterPanel) *
         adapted.product.shape.slices;
}

// Calls `visit` on every `stride`-th pair of a tile, from `first` on.
template <bool kGated, typename Visit>
__device__ void ForEachPair(const AdaptedProduct& adapted, int32_t adapter, int first, int stride,
                            const Visit& visit) {
  const int slices = adapted.product.shape.slices;
  int pair = first;
  for (int block = 0; block < (kGated ? 1 : adapted.blocks.count); ++block) {
    const int pairs = PairsOfBlock(adapted, block, kGated);
    const auto factors = [&](int half) {
      return FactorsOf(adapted.adapters, adapter,
                       adapted.blocks.first + block + (kGated ? half : 0));
    };
    const BlockFactors both[2] = {factors(0), factors(1)};
    for (; pair < pairs; pair += stride) {
      if (!kGated && both[0].rank == 0) continue;
      PanelPair job = {block};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int output = (kGated ? pair : pair / slices * 2 + half) * kAdapterPanel;
        job.panels[half] = {both[half].b + int64_t{output} * both[half].rank,
                            output < adapted.blocks.Outputs(block) ? both[half].rank : 0,
                            kGated ? half : block * slices + pair % slices, output};
      }
      visit(job);
    }
    pair -= pairs;
  }
}

// Adds B t to each panel's `values`, and rounds. `row` is the tile's row g, or -1.
__device__ void AddDeltas(const AdaptedProduct& adapted, const Panel (&panels)[2], int row,
                          PanelValues (&values)[2]) {
  const int g = LaneIndex() / 4;
  const int t = LaneIndex() % 4;
  float sums[2][2][4] = {};  // By panel, and by pair of the lane's outputs.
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
      shrunk[i / 2][i % 2] =
          exists && row >= 0
              ? *reinterpret_cast<const Bf16Pair*>(ShrunkOf(adapted, row, panel.vector) + column)
              : 0;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int half = i / 2;
      const int pair = i % 2;
      const Bf16Pair* low = b[half][0].pairs + 2 * pair;
      const Bf16Pair* high = b[half][1].pairs + 2 * pair;
      MultiplyAddHalf({{low[0], low[1], high[0], high[1]}}, shrunk[half][0], shrunk[half][1],
                      sums[half][pair]);
    }
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int half = i / 2;
    const int c = i % 2;
    if (panels[half].rank == 0) continue;
    const auto add = [&](Bf16Pair y, const float (&of_pair)[4]) {
      return RoundToPair(LowOf(y) + of_pair[c], HighOf(y) + of_pair[2 + c]);
    };
    uint2& y = values[half].of_row[c];
    y = {add(y.x, sums[half][0]), add(y.y, sums[half][1])};
  }
}

// The rows of a tile that a lane needs, or -1: g for its operand, 2t and 2t + 1 for its results.
struct LaneRows {
  int operand;
  int results[2];

  __device__ explicit LaneRows(const AdapterTile& tile) {
    const auto row = [&](int index) { return index < tile.count ? tile.rows[index] : -1; };
    operand = row(LaneIndex() / 4);
    results[0] = row(LaneIndex() % 4 * 2);
    results[1] = row(LaneIndex() % 4 * 2 + 1);
  }
};

template <bool kGated>
__device__ void ExpandPair(const AdaptedProduct& adapted, const LaneRows& rows,
                           const PanelPair& job) {
  const Product& product = adapted.product;
  const int64_t outputs = product.shape.outputs;
  auto* const out = static_cast<Bf16*>(product.out);
  const auto output_of = [&](int half) {
    return job.panels[half].first_output + LaneIndex() / 4 * 4;
  };
  // Where the base product left the lane's values. Null if there are none.
  const auto place = [&](int half, int c) -> uint2* {
    const int output = output_of(half);
    const int row = rows.results[c];
    if (row < 0 || output >= adapted.blocks.Outputs(job.block)) return nullptr;
    if (kGated) {
      return reinterpret_cast<uint2*>(product.scratch + row * outputs + output +
                                      (output / kGateRun + half) * kGateRun);
    }
    const int slice = job.panels[0].vector - job.block * product.shape.slices;
    return reinterpret_cast<uint2*>(out + (slice * product.shape.rows + row) * outputs +
                                    adapted.blocks.Begin(job.block) + output);
  };

  PanelValues values[2] = {};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (const uint2* at = place(i / 2, i % 2)) values[i / 2].of_row[i % 2] = *at;
  }
  AddDeltas(adapted, job.panels, rows.operand, values);
#pragma unroll
  for (int i = 0; i < (kGated ? 2 : 4); ++i) {
    const int c = i % 2;
    uint2* const at = place(i / 2, c);
    if (at == nullptr) continue;
    const uint2 y = values[i / 2].of_row[c];
    if (kGated) {
      const uint2 up = values[1].of_row[c];
      const Activation f = product.shape.activation;
      *reinterpret_cast<uint2*>(out + rows.results[c] * (outputs / 2) + output_of(0)) = {
          Gated(y.x, up.x, f), Gated(y.y, up.y, f)};
    } else {
      *at = y;
    }
  }
}

// Each warp keeps to one tile. A block's warps take the same panels for neighbouring tiles, which
// in a prefill have the same adapter, so that L1 serves all but one of them.
template <bool kGated>
__global__ void __launch_bounds__(kThreads, 3)
    Expand(const __grid_constant__ AdaptedProduct adapted) {
  AllowNextKernel();
  const AdapterTiles tiles = *adapted.tiles;
  const int count = kGated ? tiles.all.size : tiles.adapted;
  const int warp = blockIdx.x * kWarps + WarpIndex();
  const int sharers = static_cast<int>(gridDim.x) * kWarps / max(count, 1);
  if (warp >= count * sharers) return AwaitEarlierKernels();

  const AdapterTile& tile = tiles.all.data[warp % count];
  const int32_t adapter = tile.adapter;
  const LaneRows rows(tile);
  if (adapted.product.shape.rows <= kFewRows) {
    ForEachPair<kGated>(adapted, adapter, warp / count, sharers, [](const PanelPair& job) {
#pragma unroll
      for (const Panel& panel : job.panels) {
        Prefetch(panel.b, panel.rank * kAdapterPanel, LaneIndex(), kWarpSize);
      }
    });
  }
  AwaitEarlierKernels();
  ForEachPair<kGated>(adapted, adapter, warp / count, sharers,
                      [&](const PanelPair& job) { ExpandPair<kGated>(adapted, rows, job); });
}

}  // namespace

cudaError_t LaunchShrink(const Queue& queue, const AdaptedProduct& adapted) {
  const int rows = adapted.product.shape.rows;
  const int waves = rows <= kFewRows ? 1 : 6;
  return Launch<Shrink>(queue, {dim3(waves * queue.multiprocessors), kThreads}, adapted);
}

cudaError_t LaunchExpand(const Queue& queue, const AdaptedProduct& adapted) {
  const int rows = adapted.product.shape.rows;
  const int waves = rows <= kFewRows ? 2 : 12;
  // There is a warp for every tile, however few rows each has.
  const LaunchShape shape = {dim3(max(waves * queue.multiprocessors, CeilDiv(rows, kWarps))),
                             kThreads};
  return adapted.product.shape.result == ProductResult::kGated
             ? Launch<Expand<true>>(queue, shape, adapted)
             : Launch<Expand<false>>(queue, shape, adapted);
}

}  // namespace reprise::cuda
