// Latent attention on Hopper, with the bits of attend.cu, for heads that are too few to be the left
// operand. The latents are instead: as they lie to score them, and transposed to weigh them. Each
// product then reads a tile once for all its heads, and the gathering sets the pace.
#include <algorithm>

#include "kernels/cuda/device/l2.cuh"
#include "kernels/cuda/ops/attention/softmax.cuh"
#include "kernels/cuda/ops/latent/sm90_job.cuh"

namespace reprise::cuda {
namespace latent_sm90 {
namespace {

constexpr int kStages = 2;
constexpr int kPanels = kCachedDim / kBoxColumns;
constexpr int kTileBytes = kPanels * kPanelBytes;
constexpr int kWeigherPanels = kLatentDim / kBoxColumns / kWeighers;

// What the scorer tells the weighers of one tile.
template <int kHeads>
struct alignas(kTileAlignment) TileWeights {
  Bf16 weights[kHeads][kSelectionTile];  // A BoxTile.
  float rescale[kHeads];
  SpanBlend blend[kHeads];  // If the tile ends a span.
  Softmax total[kHeads];    // Likewise.
};

template <int kHeads>
struct SharedMemory {
  static constexpr int kQueryPanelBytes = kHeads * BoxTile::kRowBytes;

  std::byte latents[kStages][kTileBytes];
  std::byte queries[kPanels][kQueryPanelBytes];
  TileWeights<kHeads> weights[kStages];
  float scores[kHeads][kSelectionTile + 4];  // Padded against bank conflicts.
};

struct Rings {
  RingCursor latents;
  RingCursor queries;
  RingCursor weights;
};

// Eight threads copy a row of each panel.
template <int kHeads>
__device__ void Gather(const LatentContext& context, const LatentAttention& attention,
                       const Job& job, Rings& rings) {
  constexpr int kRowsAtOnce = kGroupThreads / BoxTile::kVectors;
  const LatentShape& shape = context.shape;
  const int own_row = threadIdx.x % kGroupThreads / BoxTile::kVectors;
  const int vector = threadIdx.x % BoxTile::kVectors;

  const auto gather_latents = [&](int first) {
    int cache_rows[kSelectionTile / kRowsAtOnce];
#pragma unroll
    for (int i = 0; i < kSelectionTile / kRowsAtOnce; ++i) {
      const int entry = min(first + i * kRowsAtOnce + own_row, job.end - 1);
      cache_rows[i] = CacheRowOf(context, job.view, SelectedKey(shape, attention, job.row, entry));
    }
    rings.latents.AwaitReleased();
#pragma unroll
    for (int i = 0; i < kSelectionTile / kRowsAtOnce; ++i) {
      const int row = i * kRowsAtOnce + own_row;
      FetchRow<kLatentDim, kRotaryDim>(
          context, attention.cache, cache_rows[i], first + row < job.end, [&](int panel) {
            return BoxTile{rings.latents.memory()}.At(row, vector) + panel * kPanelBytes;
          });
    }
    shape.format == KvFormat::kBf16 ? rings.latents.FillOnceCopied() : rings.latents.FillAsThread();
    rings.latents.Advance();
  };

  gather_latents(job.begin);
  rings.queries.AwaitReleased();
#pragma unroll
  for (int row = own_row; row < own_row + kHeads; row += kRowsAtOnce) {
    const int head = min(job.first_head + row, shape.heads - 1);
    const Bf16* absorbed = AbsorbedQuery(shape, attention, job.row, head);
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      const Bf16* source = panel < kLatentDim / kBoxColumns
                               ? absorbed + panel * kBoxColumns
                               : RotaryQuery(shape, attention, job.row, head);
      CopyVectorAsync(source + vector * kVectorElements, true,
                      BoxTile{rings.queries.memory()}.At(row, vector) +
                          panel * SharedMemory<kHeads>::kQueryPanelBytes);
    }
  }
  rings.queries.FillOnceCopied();
  rings.queries.Advance();
#pragma unroll 1
  for (int first = job.begin + kSelectionTile; first < job.end; first += kSelectionTile) {
    gather_latents(first);
  }
}

// For the weighers, while they wait for a span's first tile. Its later tiles then come from L2. The
// jobs for a row's heads need the same latents, so each asks for a share.
template <int kHeads>
__device__ void PrefetchLaterTiles(const LatentContext& context, const LatentAttention& attention,
                                   const Job& job) {
  const int entry = job.begin + kSelectionTile + threadIdx.x;
  if (context.shape.format == KvFormat::kBf16 && entry < job.end) {
    const int key = SelectedKey(context.shape, attention, job.row, entry);
    PrefetchToL2(attention.cache + int64_t{CacheRowOf(context, job.view, key)} * kCachedDim,
                 kCachedDim * sizeof(Bf16), job.first_head / kHeads,
                 CeilDiv(context.shape.heads, kHeads));
  }
  __syncwarp();
}

// Of a thread's sums for 64 rows by the heads: the head of sum `i`.
__device__ int HeadOf(int i) { return i / 4 * 8 + 2 * (LaneIndex() % 4) + i % 2; }

template <int kHeads>
class Scorer {
 public:
  __device__ Scorer(SharedMemory<kHeads>& shared, Rings& rings, float log2_scale)
      : shared_(shared), rings_(rings), log2_scale_(log2_scale) {}

  __device__ void Run(const Job& job) {
    rings_.queries.AwaitFilled();
#pragma unroll 1
    for (int first = job.begin; first < job.end; first += kSelectionTile) {
      Score();
      if (job.IsLastTile(first)) rings_.queries.Release();
      rings_.weights.AwaitReleased();
      if (head_ < kHeads) Weigh(job, first);
      PublishToCopyEngine();
      rings_.weights.Fill();
      rings_.weights.Advance();
    }
    rings_.queries.Advance();
  }

 private:
  // Leaves the scores in shared memory, head by head, since the softmax's sums run that way.
  __device__ void Score() {
    float sums[kScoreQuarters][kHeads / 2];
    rings_.latents.AwaitFilled();
    PublishToCopyEngine();
    const uint64_t latents = Operand(rings_.latents.memory());
    const uint64_t queries = Operand(rings_.queries.memory());
    BeginProducts();
#pragma unroll
    for (int step = 0; step < kQuarterSteps; ++step) {
#pragma unroll
      for (int quarter = 0; quarter < kScoreQuarters; ++quarter) {
        const int dim = (quarter * kQuarterSteps + step) * 16;
        const uint64_t left = AtColumn(latents, dim, kPanelBytes);
        const uint64_t right = AtColumn(queries, dim, SharedMemory<kHeads>::kQueryPanelBytes);
        step == 0 ? GroupMultiplyAdd<Earlier::kDiscard>(left, right, sums[quarter])
                  : GroupMultiplyAdd(left, right, sums[quarter]);
      }
    }
    EndProducts();
    AwaitProducts<0>();
    rings_.latents.Advance();
#pragma unroll
    for (auto& quarter : sums) Pin(quarter);

    SynchronizeWarpgroup(kScorer);  // The last tile's scores have been read.
#pragma unroll
    for (int i = 0; i < kHeads / 2; ++i) {
      float score = sums[0][i];
#pragma unroll
      for (int quarter = 1; quarter < kScoreQuarters; ++quarter) score += sums[quarter][i];
      shared_.scores[HeadOf(i)][16 * warp_ + LaneIndex() / 4 + 8 * HalfOf(i)] = score;
    }
    SynchronizeWarpgroup(kScorer);
  }

  // A warp takes eight heads, as the upper half of softmax.cuh's sixteen rows.
  __device__ void Weigh(const Job& job, int first) {
    const int t = LaneIndex() % 4;
    float scores[kSelectionTile / 2];
#pragma unroll
    for (int i = 0; i < kSelectionTile / 4; ++i) {
      scores[InHalf(0, i)] = shared_.scores[head_][ColumnOf(i) + 2 * t];
    }
    if (job.IsLastTile(first)) HideKeys(scores, 0, job.end - first - 1);

    auto& out = *PointerTo<TileWeights<kHeads>>(rings_.weights.memory());
    const float rescale = WeighTile(scores, 0, log2_scale_, span_);
    if (t == 0) out.rescale[head_] = rescale;
#pragma unroll
    for (int vector = 0; vector < BoxTile::kVectors; ++vector) {
      PointerTo<Bf16Pair>(BoxTile{rings_.weights.memory()}.At(head_, vector))[t] =
          RoundToPair(scores[InHalf(0, 2 * vector)], scores[InHalf(0, 2 * vector + 1)]);
    }
    if (!job.EndsSpan(first)) return;
    const SpanBlend blend = MergeSpan(total_, WholeSpan(span_));
    span_ = {};
    if (t == 0) out.blend[head_] = blend, out.total[head_] = total_;
  }

  SharedMemory<kHeads>& shared_;
  Rings& rings_;
  const float log2_scale_;
  const int warp_ = WarpIndex() % kGroupWarps;
  const int head_ = 8 * warp_ + LaneIndex() / 4;
  Softmax span_;
  Softmax total_;
};

template <int kHeads, bool kSpansApart>
class Weigher {
 public:
  __device__ Weigher(Rings& rings, int group)
      : rings_(rings), first_panel_(group * kWeigherPanels) {}

  __device__ void Run(const LatentContext& context, const Job& job, Bf16* out) {
#pragma unroll 1
    for (int first = job.begin; first < job.end; first += kSelectionTile) {
      rings_.weights.AwaitFilled();
      const auto& tile = *PointerTo<TileWeights<kHeads>>(rings_.weights.memory());
      ForEachSum([&](int panel, int i) { of_span_[panel][i] *= tile.rescale[HeadOf(i)]; });
      AddValues();
      if (job.EndsSpan(first)) {
        ForEachSum([&](int panel, int i) {
          merged_[panel][i] = tile.blend[HeadOf(i)](merged_[panel][i], of_span_[panel][i]);
          of_span_[panel][i] = 0;
        });
      }
      if (job.IsLastTile(first)) {
        kSpansApart ? StoreSpan(context, job, tile.total)
                    : Store(job, tile.total, context.shape.heads, out);
      }
      __syncwarp();
      rings_.weights.Release();
      rings_.weights.Advance();
    }
  }

 private:
  template <typename Visit>
  __device__ static void ForEachSum(const Visit& visit) {
#pragma unroll
    for (int i = 0; i < kHeads / 2; ++i) {
#pragma unroll
      for (int panel = 0; panel < kWeigherPanels; ++panel) visit(panel, i);
    }
  }

  // The scorer has seen the latents arrive, and has finished with them.
  __device__ void AddValues() {
    const uint64_t latents = Operand(rings_.latents.memory() + first_panel_ * kPanelBytes);
    const uint64_t weights = Operand(rings_.weights.memory());
#pragma unroll
    for (auto& sums : of_span_) Pin(sums);
    BeginProducts();
#pragma unroll
    for (int key = 0; key < kSelectionTile; key += 16) {
#pragma unroll
      for (int panel = 0; panel < kWeigherPanels; ++panel) {
        GroupMultiplyAdd<Earlier::kKeep, Terms::kDownColumns>(
            Advanced(latents, panel * kPanelBytes + key * BoxTile::kRowBytes),
            Advanced(weights, key * sizeof(Bf16)), of_span_[panel]);
      }
    }
    EndProducts();
    AwaitProducts<0>();
#pragma unroll
    for (auto& sums : of_span_) Pin(sums);
    rings_.latents.Release();
    rings_.latents.Advance();
  }

  __device__ void Store(const Job& job, const Softmax* total, int heads, Bf16* out) const {
    const int first_dim =
        first_panel_ * kBoxColumns + 16 * (WarpIndex() % kGroupWarps) + 2 * (LaneIndex() % 4);
    ForEachSum([&](int panel, int i) {
      if (i % 2 != 0) return;
      const Bf16Pair pair =
          Transposed(RoundToPair(Normalized(merged_[panel][i], total[HeadOf(i)]),
                                 Normalized(merged_[panel][i + 1], total[HeadOf(i + 1)])));
      const int head = job.first_head + i / 4 * 8 + LaneIndex() / 4;
      if (head >= heads) return;
      *reinterpret_cast<Bf16Pair*>(out + (int64_t{job.row} * heads + head) * kLatentDim +
                                   first_dim + panel * kBoxColumns + 8 * HalfOf(i)) = pair;
    });
  }

  // As results.cuh lays a partial out.
  __device__ void StoreSpan(const LatentContext& context, const Job& job,
                            const Softmax* total) const {
    const int first_dim =
        first_panel_ * kBoxColumns + 16 * (WarpIndex() % kGroupWarps) + LaneIndex() / 4;
    const int span = job.begin / job.span;
    ForEachSum([&](int panel, int i) {
      const int head = job.first_head + HeadOf(i);
      if (head >= context.shape.heads) return;
      float* partial = PartialOf(context, job.row, head, span);
      partial[first_dim + panel * kBoxColumns + 8 * HalfOf(i)] = merged_[panel][i];
      if (panel == 0 && HalfOf(i) == 0 && first_dim == 0) {
        const Softmax softmax = total[HeadOf(i)];
        *reinterpret_cast<float2*>(partial + kLatentDim) = {softmax.peak, softmax.sum};
      }
    });
  }

  Rings& rings_;
  const int first_panel_;
  float of_span_[kWeigherPanels][kHeads / 2] = {};
  float merged_[kWeigherPanels][kHeads / 2] = {};
};

template <int kHeads, bool kSpansApart>
__global__ void __launch_bounds__(kThreads, 1)
    Sm90AttendLatent(const __grid_constant__ LatentContext context,
                     const __grid_constant__ LatentAttention attention) {
  __shared__ RingBarriers<kStages> barriers[3];
  if constexpr (kSpansApart) {
    // Few rows leave multiprocessors idle, where the next kernels can get ready.
    AllowNextKernel();
    const int jobs = context.step->rows.size * JobsOfRow<kHeads, kSpansApart>(context);
    if (blockIdx.x > 0 && blockIdx.x >= __shfl_sync(kAllLanes, jobs, 0)) return;
  }
  if (threadIdx.x == 0) {
    barriers[0].Initialize(kWeighers * kGroupWarps, /*writers=*/kGroupThreads);
    barriers[1].Initialize(kGroupWarps, /*writers=*/kGroupThreads);
    barriers[2].Initialize(kWeighers * kGroupWarps, /*writers=*/kGroupWarps);
  }
  __syncthreads();
  auto& shared = *PointerTo<SharedMemory<kHeads>>(AlignedDynamicShared());
  Rings rings = {{barriers[0], kStages, AddressOf(shared.latents), kTileBytes},
                 {barriers[1], 1, AddressOf(shared.queries), 0},
                 {barriers[2], kStages, AddressOf(shared.weights), sizeof(TileWeights<kHeads>)}};
  const int group = WarpIndex() / kGroupWarps;

  if (group < kWeighers) {
    GrowRegisters<176>();
    ForEachJob<kHeads, kSpansApart>(context, [&](const Job& job) {
      if constexpr (kSpansApart) PrefetchLaterTiles<kHeads>(context, attention, job);
      Weigher<kHeads, kSpansApart>(rings, group).Run(context, job, attention.out);
    });
  } else if (group == kScorer) {
    ShrinkRegisters<104>();
    ForEachJob<kHeads, kSpansApart>(context, [&](const Job& job) {
      Scorer<kHeads>(shared, rings, attention.log2_scale).Run(job);
    });
  } else {
    ShrinkRegisters<56>();
    ForEachJob<kHeads, kSpansApart>(
        context, [&](const Job& job) { Gather<kHeads>(context, attention, job, rings); });
    AllowNextKernel();
    EndCopyGroup();
    AwaitCopyGroups<0>();
  }
}

template <int kHeads, bool kSpansApart>
cudaError_t LaunchJobs(const Queue& queue, const LatentContext& context,
                       const LatentAttention& attention) {
  const int jobs = attention.queries.rows * JobsOfRow<kHeads, kSpansApart>(context);
  return Launch<Sm90AttendLatent<kHeads, kSpansApart>>(
      queue,
      {dim3(std::min(jobs, queue.multiprocessors)), kThreads,
       sizeof(SharedMemory<kHeads>) + kTileAlignment},
      context, attention);
}

}  // namespace
}  // namespace latent_sm90

cudaError_t LaunchSm90AttendLatent(const Queue& queue, const LatentContext& context,
                                   const LatentAttention& attention, LatentJobs jobs) {
  using latent_sm90::LaunchJobs;
  if (jobs.heads == kHeadGroup) {
    return jobs.spans_apart ? LaunchJobs<kHeadGroup, true>(queue, context, attention)
                            : LaunchJobs<kHeadGroup, false>(queue, context, attention);
  }
  return jobs.spans_apart ? LaunchJobs<2 * kHeadGroup, true>(queue, context, attention)
                          : LaunchJobs<2 * kHeadGroup, false>(queue, context, attention);
}

}  // namespace reprise::cuda
