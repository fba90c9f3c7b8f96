// Latent attention on Hopper for 64 heads at a time, with the bits of attend.cu. Gathering sets the
// pace, and this gathers each latent once for them all. Their sums would fill a multiprocessor's
// registers, so the two blocks of a cluster each take half of the dimensions.
//
// The low block adds up the first two quarters of each score and sends them over. The high one adds
// the other two, takes the softmax, and sends the weights back.
#include <algorithm>

#include "kernels/cuda/ops/attention/results.cuh"
#include "kernels/cuda/ops/latent/sm90_job.cuh"

namespace reprise::cuda {
namespace latent_sm90 {
namespace {

enum Block { kLow, kHigh, kBlocks };

constexpr int kHeads = kGroupRows;
constexpr int kScores = kSelectionTile / 2;  // In one thread.
using Scores = float[kScores];
static_assert(kScoreQuarters == 2 * kBlocks);
constexpr int kScoreSteps = 2 * kQuarterSteps;

// A block's tiles start with the dimensions that it weighs, and have one more panel to score.
constexpr int kBlockDims = kLatentDim / kBlocks;
constexpr int kWeigherDims = kBlockDims / kWeighers;
constexpr int kWeighedPanels = kBlockDims / kBoxColumns;
constexpr int kTileBytes = (kWeighedPanels + 1) * kPanelBytes;
constexpr int kPanelSteps = kBoxColumns / 16;

// What the weighers must know of one head after a tile.
struct HeadUpdate {
  float rescale;
  SpanBlend blend;  // If the tile ends a span.
  Softmax total;    // Likewise.
};

struct alignas(kTileAlignment) TileWeights {
  Bf16 weights[kHeads][kSelectionTile];  // A BoxTile.
  HeadUpdate heads[kHeads];
};

struct LowScores {
  float4 of_thread[kScores / 4][kGroupThreads];
};

constexpr int kTileStages = 4;
constexpr int kScoreStages = 2;
constexpr int kWeightStages = 3;

struct SharedMemory {
  std::byte tiles[kTileStages][kTileBytes];  // For each job its queries, and then its latents.
  TileWeights weights[kWeightStages];
  LowScores low_scores[kScoreStages];  // In the high block.
};

struct Rings {
  RingCursor tiles;
  RingCursor low_scores;
  RingCursor weights;
};

__device__ int FirstRowOfWarp() { return threadIdx.x / kWarpSize % kGroupWarps * kWarpRows; }
// A thread's sums are for this head, and for the one 8 further on.
__device__ int OwnHead() { return FirstRowOfWarp() + LaneIndex() / 4; }

// A row of a tile, in two parts. One that is not `present` arrives as zeros.
struct RowSource {
  const Bf16* latent;
  const Bf16* rotary;
  bool present;
};

// Eight threads copy a row of each panel.
template <typename SourceOf>
__device__ void CopyTile(RingCursor& tiles, const SourceOf& source_of) {
  const int block = blockIdx.x % kBlocks;
  const int vector = LaneIndex() % BoxTile::kVectors;
  const int dim = vector * kVectorElements;
  tiles.AwaitReleased();
#pragma unroll
  for (int i = 0; i < kWarpRows; i += kWarpSize / BoxTile::kVectors) {
    const int row = FirstRowOfWarp() + i + LaneIndex() / BoxTile::kVectors;
    const RowSource source = source_of(row);
    const Bf16* latent = source.latent + block * kBlockDims + dim;
    const SharedAddress target = BoxTile{tiles.memory()}.At(row, vector);
#pragma unroll
    for (int panel = 0; panel < kWeighedPanels; ++panel) {
      CopyVectorAsync(latent + panel * kBoxColumns, source.present, target + panel * kPanelBytes);
    }
    // The low block scores only half of its last panel.
    if (block == kHigh || kBlockDims + dim < kScoreSteps * 16) {
      CopyVectorAsync(block == kHigh ? source.rotary + dim : latent + kBlockDims, source.present,
                      target + kWeighedPanels * kPanelBytes);
    }
  }
  tiles.FillOnceCopied();
  tiles.Advance();
}

__device__ void Gather(const LatentContext& context, const LatentAttention& attention,
                       const Job& job, RingCursor& tiles) {
  const LatentShape& shape = context.shape;
  // A lane looks up one of its warp's rows, a tile ahead of the copies.
  const auto key_in_tile = [&](int first) {
    const int entry = first + FirstRowOfWarp() + LaneIndex() % kWarpRows;
    return SelectedKey(shape, attention, job.row, min(entry, job.end - 1));
  };
  int key = key_in_tile(job.begin);
  CopyTile(tiles, [&](int row) {
    const int head = min(job.first_head + row, shape.heads - 1);
    return RowSource{AbsorbedQuery(shape, attention, job.row, head),
                     RotaryQuery(shape, attention, job.row, head), true};
  });
#pragma unroll 1
  for (int first = job.begin; first < job.end; first += kSelectionTile) {
    const int cache_row = CacheRowOf(context, job.view, key);
    key = key_in_tile(first + kSelectionTile);
    CopyTile(tiles, [&](int row) {
      const Bf16* latent = attention.cache +
                           int64_t{__shfl_sync(kAllLanes, cache_row, row % kWarpRows)} * kCachedDim;
      return RowSource{latent, latent + kLatentDim, first + row < job.end};
    });
  }
}

template <Block kBlock>
class Scorer {
 public:
  __device__ Scorer(Rings& rings, float log2_scale) : rings_(rings), log2_scale_(log2_scale) {}

  __device__ void Run(const Job& job) {
    const auto pass_on = [&](int first, Scores& scores) {
      kBlock == kHigh ? Weigh(job, first, scores) : SendScores(scores);
    };
    LoadQueries();
    Scores earlier;  // The sum of the quarters before this block's last.
    Scores scores;
    StartQuarter<0>(earlier);
#pragma unroll 1
    for (int first = job.begin;; first += kSelectionTile) {
      StartQuarter<1>(scores);
      AwaitProducts<1>();
      Pin(earlier);
      if constexpr (kBlock == kHigh) AddLowScores(earlier);
      FinishScores(earlier, scores);
      if (job.IsLastTile(first)) return pass_on(first, scores);
      // The next tile's first quarter can run beside the softmax, but is not to hold up sending.
      if constexpr (kBlock == kHigh) StartQuarter<0>(earlier);
      pass_on(first, scores);
      if constexpr (kBlock == kLow) StartQuarter<0>(earlier);
    }
  }

 private:
  // In a tile. The high block holds the dimensions from 256 on, but scores those from 288 on.
  static constexpr int kFirstStep = kBlock * (kScoreSteps - kBlockDims / 16);

  __device__ void LoadQueries() {
    rings_.tiles.AwaitFilled();
#pragma unroll
    for (int i = 0; i < kScoreSteps; ++i) {
      const int step = kFirstStep + i;
      queries_[i] = LoadLeft(BoxTile{rings_.tiles.memory() + step / kPanelSteps * kPanelBytes},
                             FirstRowOfWarp(), step % kPanelSteps);
    }
    __syncwarp();
    rings_.tiles.Release();
    rings_.tiles.Advance();
  }

  // `kQuarter` is the first or the second of this block's two.
  template <int kQuarter>
  __device__ void StartQuarter(Scores& sums) {
    if constexpr (kQuarter == 0) {
      rings_.tiles.AwaitFilled();
      PublishToCopyEngine();
    }
    const uint64_t latents = Operand(rings_.tiles.memory());
    Pin(sums);
    BeginProducts();
#pragma unroll
    for (int i = kQuarter * kQuarterSteps; i < (kQuarter + 1) * kQuarterSteps; ++i) {
      const uint64_t right = AtColumn(latents, 16 * (kFirstStep + i), kPanelBytes);
      i % kQuarterSteps == 0
          ? GroupMultiplyAdd<Terms::kAlongRows, Earlier::kDiscard>(queries_[i], right, sums)
          : GroupMultiplyAdd(queries_[i], right, sums);
    }
    EndProducts();
  }

  __device__ void FinishScores(const Scores& earlier, Scores& scores) {
    AwaitProducts<0>();
    Pin(scores);
    rings_.tiles.Release();
    rings_.tiles.Advance();
#pragma unroll
    for (int i = 0; i < kScores; ++i) scores[i] += earlier[i];
    Pin(scores);
  }

  __device__ void SendScores(const Scores& scores) {
    const auto bits = [&](int i) { return __float_as_int(scores[i]); };
    const int thread = threadIdx.x % kGroupThreads;
    rings_.low_scores.AwaitReleased();
    if (thread == 0) rings_.low_scores.ExpectInBlock(kHigh, sizeof(LowScores));
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kScores; i += 4) {
      StoreIntoBlock(kHigh, {bits(i), bits(i + 1), bits(i + 2), bits(i + 3)}, rings_.low_scores,
                     (i / 4 * kGroupThreads + thread) * sizeof(float4));
    }
    rings_.low_scores.Advance();
  }

  __device__ void AddLowScores(Scores& earlier) {
    rings_.low_scores.AwaitFilled();
    const auto& low = *PointerTo<LowScores>(rings_.low_scores.memory());
#pragma unroll
    for (int i = 0; i < kScores; i += 4) {
      const float4 four = low.of_thread[i / 4][threadIdx.x % kGroupThreads];
      earlier[i] += four.x, earlier[i + 1] += four.y;
      earlier[i + 2] += four.z, earlier[i + 3] += four.w;
    }
    Pin(earlier);
    __syncwarp();
    rings_.low_scores.Release<kBlocks>();
    rings_.low_scores.Advance();
  }

  __device__ void Weigh(const Job& job, int first, Scores& scores) {
    if (job.IsLastTile(first)) {
      HideKeys(scores, 0, job.end - first - 1);
      HideKeys(scores, 1, job.end - first - 1);
    }
    const float rescale[2] = {WeighTile(scores, 0, log2_scale_, span_[0]),
                              WeighTile(scores, 1, log2_scale_, span_[1])};
    RingCursor& ring = rings_.weights;
    ring.AwaitReleased();
#pragma unroll
    for (int step = 0; step < kSelectionTile / 16; ++step) {
      StoreMatrices(RoundToFragments(scores + 8 * step),
                    BoxTile{ring.memory()}.At(FirstRowOfWarp() + LaneIndex() % 16,
                                              2 * step + LaneIndex() / 16));
    }
    // The threads of a quad all write the same.
    HeadUpdate* updates = PointerTo<TileWeights>(ring.memory())->heads + OwnHead();
    updates[0].rescale = rescale[0], updates[8].rescale = rescale[1];
    if (job.EndsSpan(first)) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        updates[8 * half].blend = MergeSpan(total_[half], WholeSpan(span_[half]));
        updates[8 * half].total = total_[half];
        span_[half] = {};
      }
    }
    ring.Fill();
    ring.Advance();
  }

  Rings& rings_;
  const float log2_scale_;
  Fragments queries_[kScoreSteps];
  Softmax span_[2];
  Softmax total_[2];
};

class Weigher {
 public:
  __device__ Weigher(Rings& rings, int group) : rings_(rings), group_(group) {}

  __device__ void Run(const Job& job, int heads, Bf16* out) {
    rings_.tiles.AwaitFilled();  // The queries.
    rings_.tiles.Release();
    rings_.tiles.Advance();
#pragma unroll 1
    for (int first = job.begin; first < job.end; first += kSelectionTile) {
      AwaitAndForwardWeights();
      const HeadUpdate* updates =
          PointerTo<TileWeights>(rings_.weights.memory())->heads + OwnHead();
      Rescale(of_span_, {updates[0].rescale, updates[8].rescale});
      AddValues();
      if (job.EndsSpan(first)) EndSpan({updates[0].blend, updates[8].blend});
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int head = job.first_head + OwnHead() + 8 * half;
        if (!job.IsLastTile(first) || head >= heads) continue;
        StoreNormalized(merged_, half, updates[8 * half].total,
                        blockIdx.x % kBlocks * kBlockDims + group_ * kWeigherDims,
                        out + (int64_t{job.row} * heads + head) * kLatentDim);
      }
      __syncwarp();
      rings_.weights.Release<kBlocks>();
      rings_.weights.Advance();
    }
  }

 private:
  __device__ void AwaitAndForwardWeights() const {
    constexpr int kBytes = offsetof(TileWeights, heads) + sizeof(TileWeights::heads);
    rings_.weights.AwaitFilled();
    if (blockIdx.x % kBlocks == kLow) return;
    PublishToCopyEngine();
    if (threadIdx.x == 0) {
      rings_.weights.ExpectInBlock(kLow, kBytes);
      CopyIntoBlock(kLow, rings_.weights, kBytes);
    }
    __syncwarp();
  }

  // This block's scorer has seen the latents arrive.
  __device__ void AddValues() {
    const uint64_t weights = Operand(rings_.weights.memory());
    const uint64_t latents = Operand(
        rings_.tiles.memory() + group_ * (kWeigherDims / kBoxColumns) * kPanelBytes, kPanelBytes);
    Pin(of_span_);
    BeginProducts();
#pragma unroll
    for (int key = 0; key < kSelectionTile; key += 16) {
      GroupMultiplyAdd<Earlier::kKeep, Terms::kAlongRows, Terms::kDownColumns>(
          Advanced(weights, key * sizeof(Bf16)), Advanced(latents, key * BoxTile::kRowBytes),
          of_span_);
    }
    EndProducts();
    AwaitProducts<0>();
    Pin(of_span_);
    rings_.tiles.Release();
    rings_.tiles.Advance();
  }

  __device__ void EndSpan(const SpanBlend (&blend)[2]) {
#pragma unroll
    for (int i = 0; i < kWeigherDims / 2; ++i) {
      merged_[i] = blend[HalfOf(i)](merged_[i], of_span_[i]);
      of_span_[i] = 0;
    }
  }

  Rings& rings_;
  const int group_;
  float of_span_[kWeigherDims / 2] = {};
  float merged_[kWeigherDims / 2] = {};
};

__global__ void __launch_bounds__(kThreads, 1)
    PairedAttendLatent(const __grid_constant__ LatentContext context,
                       const __grid_constant__ LatentAttention attention) {
  __shared__ RingBarriers<kTileStages> tiles;
  __shared__ RingBarriers<kScoreStages> low_scores;
  __shared__ RingBarriers<kWeightStages> weights;
  const bool is_high = blockIdx.x % kBlocks == kHigh;
  if (threadIdx.x == 0) {
    tiles.Initialize((kWeighers + 1) * kGroupWarps, /*writers=*/kGroupThreads);
    low_scores.Initialize(kGroupWarps);
    weights.Initialize(kBlocks * kWeighers * kGroupWarps, /*writers=*/is_high ? kGroupWarps : 1);
  }
  SynchronizeCluster();
  auto& shared = *PointerTo<SharedMemory>(AlignedDynamicShared());
  Rings rings = {{tiles, kTileStages, AddressOf(shared.tiles), kTileBytes},
                 {low_scores, kScoreStages, AddressOf(shared.low_scores), sizeof(LowScores)},
                 {weights, kWeightStages, AddressOf(shared.weights), sizeof(TileWeights)}};
  const auto for_each_job = [&](const auto& run) {
    ForEachJob<kHeads, /*kSpansApart=*/false, kBlocks>(context, run);
  };

  const int group = WarpIndex() / kGroupWarps;
  if (group < kWeighers) {
    GrowRegisters<152>();
    for_each_job([&](const Job& job) {
      Weigher(rings, group).Run(job, context.shape.heads, attention.out);
    });
  } else if (group == kScorer) {
    GrowRegisters<176>();
    if (is_high) {
      for_each_job([&](const Job& job) { Scorer<kHigh>(rings, attention.log2_scale).Run(job); });
    } else {
      for_each_job([&](const Job& job) { Scorer<kLow>(rings, attention.log2_scale).Run(job); });
    }
  } else {
    ShrinkRegisters<32>();
    for_each_job([&](const Job& job) { Gather(context, attention, job, rings.tiles); });
    AllowNextKernel();
    EndCopyGroup();
    AwaitCopyGroups<0>();
  }
  SynchronizeCluster();  // A block's barriers must outlast its partner's last release.
}

}  // namespace
}  // namespace latent_sm90

cudaError_t LaunchPairedAttendLatent(const Queue& queue, const LatentContext& context,
                                     const LatentAttention& attention) {
  using namespace latent_sm90;
  const int jobs = attention.queries.rows * JobsOfRow<kHeads, /*kSpansApart=*/false>(context);
  const dim3 grid(std::min(jobs, queue.multiprocessors / kBlocks) * kBlocks);
  return Launch<PairedAttendLatent>(
      queue, {grid, kThreads, sizeof(SharedMemory) + kTileAlignment, kBlocks}, context, attention);
}

}  // namespace reprise::cuda
