// Attention over a row's selected latents. A group of four warps holds 16 heads as its query rows.
// Each warp scores a tile's keys over a quarter of the 576 dimensions, the quarters are added in
// order, and each warp then weighs a quarter of the latent. The keys are also the values, so a tile
// is gathered once.
#include <algorithm>

#include "kernels/cuda/ops/attention/results.cuh"
#include "kernels/cuda/ops/latent/cache_row.cuh"

namespace reprise::cuda {
namespace {

using Tile = SwizzledTile<kCachedDim>;
constexpr int kTileBytes = kSelectionTile * Tile::kRowBytes;
static_assert(kScoreQuarters == kGroupWarps);
constexpr int kThreads = kGroupThreads;
constexpr int kQuarterDims = kLatentDim / kScoreQuarters;
constexpr int kScores = kSelectionTile / 2;  // In one thread.

struct GroupScores {
  float4 of_quarter[kScoreQuarters][kScores / 4][kWarpSize];
};

struct Division {
  int head_blocks;  // Of each row.
  int span_blocks;  // 1, or the most spans that a row has, which then leave partials.
  int buffers;      // 2 where shared memory allows.
};

// One warp's part of the entries [begin, end) of one row's selection.
class LatentJob {
 public:
  __device__ LatentJob(const LatentContext& context, const LatentAttention& attention,
                       const Division& division, int row, int head_block)
      : context_(context),
        attention_(attention),
        division_(division),
        row_(row),
        quarter_(WarpIndex()),
        first_head_(head_block * kHeadGroup) {}

  __device__ void Run(const RowView& view, int begin, int end, SharedAddress memory) {
    __shared__ int32_t cache_rows[kMaxSelected];
    __syncthreads();  // The last job has been read.
    // Looking a selection's rows up beforehand takes two loads out of each tile's way.
    const bool listed = context_.shape.selects_keys();
    const auto look_up = [&](int entry) {
      return CacheRowOf(context_, view, SelectedKey(context_.shape, attention_, row_, entry));
    };
#pragma unroll 4
    for (int i = begin + threadIdx.x; listed && i < end; i += kThreads) cache_rows[i] = look_up(i);
    __syncthreads();
    const auto buffer = [&](int first) {
      return Tile{memory + (first / kSelectionTile & (division_.buffers - 1)) * kTileBytes};
    };
    const auto gather = [&](int first) {
      if (first >= end) return;
      Gather([&](int i) { return listed ? cache_rows[first + i] : look_up(first + i); },
             end - first, buffer(first));
    };
    auto* exchange = PointerTo<GroupScores>(memory + division_.buffers * kTileBytes);

    const int span = SelectionSpan(context_.shape);
    gather(begin);
    LoadQueries();
    for (int first = begin; first < end; first += kSelectionTile) {
      if (first > begin && (first & (span - 1)) == 0) heads_.EndSpan();
      AwaitCopyGroups<0>();
      __syncthreads();
      if (division_.buffers == 2) gather(first + kSelectionTile);
      AddTile(buffer(first), end - first, *exchange);
      if (division_.buffers == 1) {
        __syncthreads();
        gather(first + kSelectionTile);
      }
    }
    heads_.EndSpan();
    Store(begin / span);
  }

 private:
  template <typename CacheRow>
  __device__ void Gather(const CacheRow& cache_row, int entries, Tile tile) const {
#pragma unroll
    for (int i = 0; i < kSelectionTile; i += kThreads / 8) {
      const int entry = i + threadIdx.x / 8;
      FetchRow<kLatentDim, kRotaryDim>(
          context_, attention_.cache, cache_row(entry < entries ? entry : 0), entry < entries,
          [&](int panel) { return tile.At(entry, threadIdx.x % 8) + 8 * 16 * panel; });
    }
    EndCopyGroup();
  }

  __device__ void LoadQueries() {
    const LatentShape& shape = context_.shape;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int head = min(first_head_ + LaneIndex() / 4 + 8 * half, shape.heads - 1);
      const Bf16* absorbed = AbsorbedQuery(shape, attention_, row_, head);
      const Bf16* rotary = RotaryQuery(shape, attention_, row_, head);
#pragma unroll
      for (int i = 0; i < 2 * kQuarterSteps; ++i) {
        const int dim = quarter_ * kQuarterSteps * 16 + 8 * i + 2 * (LaneIndex() % 4);
        queries_[i / 2].matrix[i % 2 * 2 + half] = *reinterpret_cast<const Bf16Pair*>(
            dim < kLatentDim ? absorbed + dim : rotary + (dim - kLatentDim));
      }
    }
  }

  __device__ void Score(Tile tile, GroupScores& exchange, float (&scores)[kScores]) const {
#pragma unroll
    for (float& score : scores) score = 0;
#pragma unroll
    for (int step = 0; step < kQuarterSteps; ++step) {
#pragma unroll
      for (int key = 0; key < kSelectionTile; key += 16) {
        MultiplyAdd(queries_[step], LoadRightRows(tile, key, quarter_ * kQuarterSteps + step),
                    scores + key / 2);
      }
    }
    const int lane = LaneIndex();
#pragma unroll
    for (int i = 0; i < kScores; i += 4) {
      exchange.of_quarter[quarter_][i / 4][lane] = {scores[i], scores[i + 1], scores[i + 2],
                                                    scores[i + 3]};
    }
    __syncthreads();
    // Each warp adds up a quarter of the scores, which is less traffic than each adding them all.
#pragma unroll
    for (int i = 0; i < kScores / 4; i += kScoreQuarters) {
      float4 sum = exchange.of_quarter[0][i + quarter_][lane];
#pragma unroll
      for (int quarter = 1; quarter < kScoreQuarters; ++quarter) {
        const float4 part = exchange.of_quarter[quarter][i + quarter_][lane];
        sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
      }
      exchange.of_quarter[0][i + quarter_][lane] = sum;
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kScores; i += 4) {
      const float4 four = exchange.of_quarter[0][i / 4][lane];
      scores[i] = four.x, scores[i + 1] = four.y, scores[i + 2] = four.z, scores[i + 3] = four.w;
    }
  }

  __device__ void AddTile(Tile tile, int entries, GroupScores& exchange) {
    float scores[kScores];
    Score(tile, exchange, scores);
    float rescale[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (entries < kSelectionTile) HideKeys(scores, half, entries - 1);
      rescale[half] = WeighTile(scores, half, attention_.log2_scale, heads_.span[half]);
    }
    Rescale(heads_.of_span, rescale);
#pragma unroll
    for (int step = 0; step < kSelectionTile / 16; ++step) {
      const Fragments weights = RoundToFragments(scores + 8 * step);
#pragma unroll
      for (int dim = 0; dim < kQuarterDims; dim += 16) {
        MultiplyAdd(weights, LoadRightColumns(tile, step, quarter_ * kQuarterDims + dim),
                    heads_.of_span + dim / 2);
      }
    }
  }

  __device__ void Store(int span) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int head = first_head_ + LaneIndex() / 4 + 8 * half;
      if (head >= context_.shape.heads) continue;
      if (division_.span_blocks == 1) {
        StoreNormalized(
            heads_.merged, half, heads_.total[half], quarter_ * kQuarterDims,
            attention_.out + (int64_t{row_} * context_.shape.heads + head) * kLatentDim);
      } else {
        StorePartial<kLatentDim>(heads_.merged, half, heads_.total[half], quarter_ * kQuarterDims,
                                 PartialOf(context_, row_, head, span));
      }
    }
  }

  const LatentContext& context_;
  const LatentAttention& attention_;
  const Division division_;
  const int row_;
  const int quarter_;
  const int first_head_;
  Fragments queries_[kQuarterSteps];
  RowPair<kQuarterDims / 2> heads_;
};

__global__ void __launch_bounds__(kThreads, 1)
    AttendLatent(const __grid_constant__ LatentContext context,
                 const __grid_constant__ LatentAttention attention, const Division division) {
  extern __shared__ uint4 dynamic_shared[];
  AllowNextKernel();
  const DeviceSpan<RowView> rows = context.step->rows;
  const int row_jobs = division.head_blocks * division.span_blocks;
  if (blockIdx.x > 0 && blockIdx.x >= rows.size * row_jobs) return;
  AwaitEarlierKernels();
  for (int job = blockIdx.x; job < rows.size * row_jobs; job += gridDim.x) {
    const int row = job / row_jobs;
    const RowView view = rows.data[row];
    const int begin =
        job / division.head_blocks % division.span_blocks * SelectionSpan(context.shape);
    int end = SelectedCount(context, view);
    if (division.span_blocks > 1) end = min(end, begin + SelectionSpan(context.shape));
    if (begin >= end) continue;
    LatentJob(context, attention, division, row, job % division.head_blocks)
        .Run(view, begin, end, AddressOf(dynamic_shared));
  }
}

// A block takes one head of one row.
__global__ void MergeLatentSpans(const LatentContext context, Bf16* out) {
  AllowNextKernel();
  const int row = blockIdx.x;
  const DeviceSpan<RowView> rows = context.step->rows;
  const int selected = row < rows.size ? SelectedCount(context, rows.data[row]) : 0;
  if (selected > 0 || row == 0) AwaitEarlierKernels();
  if (selected == 0) return;
  Bf16* head = out + (int64_t{row} * context.shape.heads + blockIdx.y) * kLatentDim;
  reinterpret_cast<Bf16Pair*>(head)[threadIdx.x] =
      MergePartials(PartialOf(context, row, blockIdx.y, 0), PartialFloats(kLatentDim),
                    CeilDiv(selected, SelectionSpan(context.shape)), kLatentDim, 2 * threadIdx.x);
}

cudaError_t LaunchSm80AttendLatent(const Queue& queue, const LatentContext& context,
                                   const LatentAttention& attention, bool spans_apart) {
  constexpr int kLeastBytes = kTileBytes + sizeof(GroupScores);
  constexpr int kListBytes = kMaxSelected * sizeof(int32_t);
  const Division division = {
      .head_blocks = CeilDiv(context.shape.heads, kHeadGroup),
      .span_blocks = spans_apart ? context.most_spans : 1,
      .buffers = kLeastBytes + kTileBytes + kListBytes <= queue.max_shared_bytes ? 2 : 1};
  const dim3 grid(std::min(queue.multiprocessors,
                           attention.queries.rows * division.head_blocks * division.span_blocks));
  const SharedBytes shared = SharedBytes(kLeastBytes, kListBytes)
                                 .RaisedTo(kLeastBytes + (division.buffers - 1) * kTileBytes);
  return Launch<AttendLatent>(queue, {grid, kThreads, shared}, context, attention, division);
}

LatentJobs DivideIntoJobs(const Queue& queue, const LatentContext& context, int rows) {
  const int heads = context.shape.heads;
  // Sharing a tile halves the gathering, once there are rows enough to fill the GPU anyway.
  const int most_heads = queue.hopper && heads > kHeadGroup ? 2 * kHeadGroup : kHeadGroup;
  const int job_heads = rows > 8 ? most_heads : kHeadGroup;
  const bool apart = context.most_spans > 1 &&
                     rows * CeilDiv(heads, job_heads) < queue.multiprocessors &&
                     rows * heads * context.most_spans <= context.partial_slots;
  return {apart ? job_heads : most_heads, apart};
}

}  // namespace

cudaError_t LaunchAttendLatent(const Queue& queue, const LatentContext& context,
                               const LatentAttention& attention) {
  const int rows = attention.queries.rows;
  const LatentJobs jobs = DivideIntoJobs(queue, context, rows);
  if (queue.hopper && !jobs.spans_apart && context.shape.heads > jobs.heads &&
      context.shape.format == KvFormat::kBf16) {
    return LaunchPairedAttendLatent(queue, context, attention);
  }
  const cudaError_t error =
      queue.hopper ? LaunchSm90AttendLatent(queue, context, attention, jobs)
                   : LaunchSm80AttendLatent(queue, context, attention, jobs.spans_apart);
  if (error != cudaSuccess || !jobs.spans_apart) return error;
  return Launch<MergeLatentSpans>(queue, {dim3(rows, context.shape.heads), kLatentDim / 2}, context,
                                  attention.out);
}

}  // namespace reprise::cuda
