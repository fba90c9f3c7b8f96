// The indexer: scores every earlier position for each row, then keeps the best. A score depends on
// its row and key alone, and the selection is exact, so neither depends on how work is divided.
#include <algorithm>

#include "kernels/cuda/device/l2.cuh"
#include "kernels/cuda/device/sm80.cuh"
#include "kernels/cuda/ops/latent/key_scores.cuh"

namespace reprise::cuda {
namespace {

using KeyTile = SwizzledTile<kIndexDim>;
constexpr int kWarps = kBlockRows;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kTileKeys = 16 * kWarps;
constexpr int kTileBytes = kTileKeys * KeyTile::kRowBytes;
constexpr int kBuffers = 3;

// One row's index heads from `first_head` on, held by a warp as right operands.
class RowScorer {
 public:
  __device__ RowScorer(const LatentShape& shape, const KeySelection& select, int row,
                       int first_head) {
    const int heads = shape.index_heads - first_head;
    const int g = LaneIndex() / 4;
    const int t = LaneIndex() % 4;
    const auto* queries =
        reinterpret_cast<const Bf16Pair*>(IndexQuery(shape, select, row, first_head));
#pragma unroll
    for (int j = 0; j < kIndexHeadsAtOnce / 8; ++j) {
#pragma unroll
      for (int i = 0; i < 2 * kIndexSteps; ++i) {
        heads_[j / 2][i / 2].matrix[j % 2 * 2 + i % 2] =
            8 * j + g < heads ? queries[(8 * j + g) * (kIndexDim / 2) + 4 * i + t] : 0;
      }
    }
    weights_.Load(shape, select, row, first_head);
  }

  // The scores of keys `first + g` and `first + g + 8` of the tile.
  __device__ float2 Score(KeyTile tile, int first) const {
    float dots[kIndexHeadsAtOnce / 2] = {};
#pragma unroll
    for (int step = 0; step < kIndexSteps; ++step) {
      const Fragments keys = LoadLeft(tile, first, step);
      MultiplyAdd(keys, heads_[0][step], dots);
      MultiplyAdd(keys, heads_[1][step], dots + 8);
    }
    return weights_.Score(dots);
  }

 private:
  Fragments heads_[kIndexHeadsAtOnce / 16][kIndexSteps];
  HeadWeights weights_;
};

// Warps divide the run's rows, and any left over divide each tile's keys.
__device__ void ScoreRun(const LatentContext& context, const KeySelection& select, Wave wave,
                         const RowRun& run, SharedAddress memory) {
  const RowView last = context.step->rows.data[run.first_row + run.rows - 1];
  const int keys = last.position + 1;
  const int first_key = blockIdx.y * kTileKeys;
  const int key_stride = gridDim.y * kTileKeys;
  if (keys <= context.shape.index_topk || first_key >= keys) return;
  const auto buffer = [&](int turn) { return KeyTile{memory + turn % kBuffers * kTileBytes}; };
  const auto start_copy = [&](int turn) {
    const int tile_key = first_key + turn * key_stride;
#pragma unroll
    for (int i = 0; i < kTileKeys && tile_key < keys; i += kThreads / 8) {
      const int key = i + threadIdx.x / 8;
      FetchRow<kRotaryDim, kIndexDim - kRotaryDim>(
          context, select.index_cache, CacheRowOf(context, last, min(tile_key + key, keys - 1)),
          true, [&](int panel) { return buffer(turn).At(key, 8 * panel + threadIdx.x % 8); });
    }
    EndCopyGroup();
  };

  __syncthreads();  // The last run's keys have been read.
  start_copy(0);
  start_copy(1);
  const int sharers = kWarps / run.rows;
  const int own = WarpIndex() / sharers;
  const int row = run.first_row + min(own, run.rows - 1);
  const RowScorer scorer(context.shape, select, row, run.first_head);
  float* scores = context.scores + int64_t{row - wave.first} * context.score_columns;
  for (int turn = 0, tile_key = first_key; tile_key < keys; ++turn, tile_key += key_stride) {
    AwaitCopyGroups<1>();
    __syncthreads();
    start_copy(turn + 2);
    if (own >= run.rows) continue;
    for (int first = WarpIndex() % sharers * 16; first < kTileKeys; first += sharers * 16) {
      AddScores(scorer.Score(buffer(turn), first), run, tile_key + first, keys, scores);
    }
  }
}

// Asks for this block's first tile of a row's keys, which in decoding may be its only one.
__device__ void PrefetchFirstTile(const LatentContext& context, const KeySelection& select,
                                  const RowView& row) {
  constexpr int kSharers = kThreads / kTileKeys;
  const int key = blockIdx.y * kTileKeys + threadIdx.x / kSharers;
  if (context.shape.format != KvFormat::kBf16 || row.position < context.shape.index_topk ||
      key > row.position) {
    return;
  }
  PrefetchToL2(select.index_cache + int64_t{CacheRowOf(context, row, key)} * kIndexDim,
               KeyTile::kRowBytes, threadIdx.x % kSharers, kSharers);
}

__global__ void __launch_bounds__(kThreads, 2)
    ScoreKeys(const __grid_constant__ LatentContext context,
              const __grid_constant__ KeySelection select, Wave wave) {
  extern __shared__ uint4 dynamic_shared[];
  AllowNextKernel();
  const DeviceSpan<RowView> rows = context.step->rows;
  const int begin = wave.first + blockIdx.x * kBlockRows;
  const int end = min(min(begin + kBlockRows, wave.end), rows.size);
  if (blockIdx.x == 0 && begin < end) PrefetchFirstTile(context, select, rows.data[begin]);
  AwaitEarlierKernels();
  ForEachRun(context, begin, end, [&](const RowRun& run) {
    ScoreRun(context, select, wave, run, AddressOf(dynamic_shared));
  });
}

cudaError_t LaunchScoreKeys(const Queue& queue, const LatentContext& context,
                            const KeySelection& select, Wave wave) {
  // A step of fewer may be mostly rows that decode, whose keys this file's kernel reads faster.
  constexpr int kLeastPrefillRows = 512;
  if (queue.hopper && select.queries.rows >= kLeastPrefillRows) {
    return LaunchSm90ScoreKeys(queue, context, select, wave);
  }
  const int row_blocks = CeilDiv(wave.end - wave.first, kBlockRows);
  const int key_blocks = std::min(CeilDiv(4 * queue.multiprocessors, row_blocks + 1),
                                  CeilDiv(context.max_context, kTileKeys));
  return Launch<ScoreKeys>(queue, {dim3(row_blocks, key_blocks), kThreads, kBuffers * kTileBytes},
                           context, select, wave);
}

}  // namespace

cudaError_t LaunchSelectKeys(const Queue& queue, const LatentContext& context,
                             const KeySelection& select) {
  for (int first = 0; first < select.queries.rows; first += context.scored_rows) {
    const Wave wave = {first, std::min(first + context.scored_rows, select.queries.rows)};
    if (const cudaError_t error = LaunchScoreKeys(queue, context, select, wave)) return error;
    if (const cudaError_t error = LaunchSelectBest(queue, context, select.selection, wave)) {
      return error;
    }
  }
  return cudaSuccess;
}

}  // namespace reprise::cuda
