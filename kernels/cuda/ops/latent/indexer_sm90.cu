// The indexer's scores for a prefill on Hopper. Each warpgroup multiplies a tile of keys by the
// heads of four rows at once. Two blocks share a multiprocessor, so that one keeps the tensor cores
// busy while the other weighs its heads.
#include <algorithm>

#include "kernels/cuda/device/wgmma.cuh"
#include "kernels/cuda/ops/latent/key_scores.cuh"

namespace reprise::cuda {
namespace {

constexpr int kGroups = 2;
constexpr int kThreads = kGroups * kGroupThreads;
constexpr int kResidentBlocks = 2;
constexpr int kOwnRows = kBlockRows / kGroups;
constexpr int kTileKeys = kGroupRows;
constexpr int kBuffers = 3;

// Keys and queries lie in panels of 64 dimensions.
constexpr int kPanels = kIndexDim / kBoxColumns;
constexpr int kKeyPanelBytes = kTileKeys * BoxTile::kRowBytes;
constexpr int kQueryPanelBytes = kBlockRows * kIndexHeadsAtOnce * BoxTile::kRowBytes;
constexpr int kTileBytes = kPanels * kKeyPanelBytes;
constexpr int kQueryBytes = kPanels * kQueryPanelBytes;
// Eight threads copy a row of each panel.
constexpr int kRowsAtOnce = kThreads / BoxTile::kVectors;
static_assert(kRowsAtOnce == kIndexHeadsAtOnce);

// Rows past the run's end repeat its last, and heads past the model's last are zeros.
__device__ void FetchQueries(const LatentShape& shape, const KeySelection& select,
                             const RowRun& run, SharedAddress memory) {
  const int head = threadIdx.x / BoxTile::kVectors;
  const int vector = threadIdx.x % BoxTile::kVectors;
  const bool present = run.first_head + head < shape.index_heads;
  for (int i = 0; i < kBlockRows; ++i) {
    const Bf16* query = IndexQuery(shape, select, run.first_row + min(i, run.rows - 1),
                                   present ? run.first_head + head : 0);
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      CopyVectorAsync(
          query + panel * kBoxColumns + vector * kVectorElements, present,
          BoxTile{memory + panel * kQueryPanelBytes}.At(i * kIndexHeadsAtOnce + head, vector));
    }
  }
}

using Dots = float[kOwnRows * kIndexHeadsAtOnce / 2];

// AwaitProducts ends it.
__device__ void StartProducts(SharedAddress keys, SharedAddress queries, Dots& dots) {
  const uint64_t left = Operand(keys);
  const uint64_t right = Operand(queries);
  Pin(dots);
  BeginProducts();
  GroupMultiplyAdd<Earlier::kDiscard>(left, right, dots);
#pragma unroll
  for (int dim = 16; dim < kIndexDim; dim += 16) {
    GroupMultiplyAdd(AtColumn(left, dim, kKeyPanelBytes), AtColumn(right, dim, kQueryPanelBytes),
                     dots);
  }
  EndProducts();
}

__device__ void ScoreRun(const LatentContext& context, const KeySelection& select, Wave wave,
                         const RowRun& run, SharedAddress memory) {
  const RowView last = context.step->rows.data[run.first_row + run.rows - 1];
  // Through a shuffle, from which the compiler learns that the loop does not diverge.
  const int keys = __shfl_sync(kAllLanes, last.position + 1, 0);
  const int first_key = blockIdx.y * kTileKeys;
  const int key_stride = gridDim.y * kTileKeys;
  if (keys <= context.shape.index_topk || first_key >= keys) return;
  const auto buffer = [&](int turn) { return memory + kQueryBytes + turn % kBuffers * kTileBytes; };
  const auto start_copy = [&](int turn) {
    const int tile_key = first_key + turn * key_stride;
#pragma unroll
    for (int i = 0; i < kTileKeys && tile_key < keys; i += kRowsAtOnce) {
      const int key = i + threadIdx.x / BoxTile::kVectors;
      const SharedAddress target = BoxTile{buffer(turn)}.At(key, threadIdx.x % BoxTile::kVectors);
      FetchRow<kRotaryDim, kIndexDim - kRotaryDim>(
          context, select.index_cache, CacheRowOf(context, last, min(tile_key + key, keys - 1)),
          true, [&](int panel) { return target + panel * kKeyPanelBytes; });
    }
    EndCopyGroup();
  };

  __syncthreads();  // The last run's queries and keys have been read.
  FetchQueries(context.shape, select, run, memory);
  start_copy(0);
  start_copy(1);
  const int first_own = WarpIndex() / kGroupWarps * kOwnRows;
  HeadWeights weights[kOwnRows];
#pragma unroll
  for (int i = 0; i < kOwnRows; ++i) {
    weights[i].Load(context.shape, select, run.first_row + min(first_own + i, run.rows - 1),
                    run.first_head);
  }
  float* const scores =
      context.scores + int64_t{run.first_row + first_own - wave.first} * context.score_columns;
  const int warp_key = WarpIndex() % kGroupWarps * 16;
  for (int turn = 0, tile_key = first_key; tile_key < keys; ++turn, tile_key += key_stride) {
    AwaitCopyGroups<1>();
    PublishToCopyEngine();
    __syncthreads();
    Dots dots;
    StartProducts(buffer(turn), memory + first_own * kIndexHeadsAtOnce * BoxTile::kRowBytes, dots);
    start_copy(turn + 2);
    AwaitProducts<0>();
    Pin(dots);
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      AddScores(weights[i].Score(dots + i * kIndexHeadsAtOnce / 2), run, tile_key + warp_key,
                first_own + i < run.rows ? keys : 0, scores + int64_t{i} * context.score_columns);
    }
  }
}

__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    Sm90ScoreKeys(const __grid_constant__ LatentContext context,
                  const __grid_constant__ KeySelection select, Wave wave) {
  AllowNextKernel();
  // Later rows have more keys, so they start first.
  const int begin = wave.first + (gridDim.x - 1 - blockIdx.x) * kBlockRows;
  const int end = min(min(begin + kBlockRows, wave.end), context.step->rows.size);
  AwaitEarlierKernels();
  ForEachRun(context, begin, end, [&](const RowRun& run) {
    ScoreRun(context, select, wave, run, AlignedDynamicShared());
  });
}

}  // namespace

cudaError_t LaunchSm90ScoreKeys(const Queue& queue, const LatentContext& context,
                                const KeySelection& select, Wave wave) {
  constexpr int kRounds = 4;  // Of blocks. With fewer, the last one would leave much idle.
  const int row_blocks = CeilDiv(wave.end - wave.first, kBlockRows);
  const int key_blocks = std::clamp(kRounds * kResidentBlocks * queue.multiprocessors / row_blocks,
                                    1, CeilDiv(context.max_context, kTileKeys));
  constexpr int kSharedBytes = kQueryBytes + kBuffers * kTileBytes + kTileAlignment;
  return Launch<Sm90ScoreKeys>(queue, {dim3(row_blocks, key_blocks), kThreads, kSharedBytes},
                               context, select, wave);
}

}  // namespace reprise::cuda
