// Attention for a few query rows, which is a race to read the cache. A block's four warps all hold
// the same rows: they divide a tile's keys to score them, exchange the scores, and divide the
// dimensions to weigh the values. Keys and values take turns in three buffers, so that two copies
// are always in flight. One block with six buffers, in place of two with three, makes a step 1%
// faster at batch 16 and 5% to 7% slower from batch 64.
#include "kernels/cuda/ops/attention/job.cuh"

namespace reprise::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kBuffers = 3;

template <int kHeadDim>
class DecodeJob {
  using Tiles = HeadTiles<kHeadDim>;
  using Tile = Tiles::Tile;
  static constexpr int kTileScores = Tiles::kScores;

 public:
  __device__ DecodeJob(const AttentionJob<kHeadDim>& job, SharedAddress memory, float log2_scale)
      : job_(job), memory_(memory), log2_scale_(log2_scale), warp_(WarpIndex()) {}

  __device__ void Run() {
    __syncthreads();  // The last job's values have been read.
    StartCopy(0);
    StartCopy(1);
    StartCopy(2);
    AwaitEarlierKernels();
    LoadQueries();
    job_.Resume(0, warp_ * kWarpDims, rows_);
    for (int tile = 0; tile < job_.tiles(); ++tile) {
      const int key = job_.FirstKey(tile);
      if (tile > 0 && StartsSpan(key)) rows_.EndSpan();

      tile == 0 ? AwaitCopyGroups<2>() : AwaitCopyGroups<1>();
      __syncthreads();
      if (tile > 0) StartCopy(2 * tile + 2);
      float scores[kTileScores];
      Score(Buffer(2 * tile), scores);
      AwaitCopyGroups<1>();
      __syncthreads();
      StartCopy(2 * tile + 3);
      Weigh(key, scores);
      AddValues(Buffer(2 * tile + 1), scores);
    }
    rows_.EndSpan();
    job_.Store(0, warp_ * kWarpDims, rows_.total, rows_.merged);
  }

 private:
  static constexpr int kWarpKeys = Tiles::kKeys / kWarps;
  static constexpr int kWarpDims = Tiles::kWidth / kWarps;
  static constexpr int kSteps = kHeadDim / 16;

  // Turn 2i is tile i's keys, and turn 2i + 1 its values.
  __device__ Tile Buffer(int turn) const { return {memory_ + turn % kBuffers * Tiles::kKeyBytes}; }

  __device__ void StartCopy(int turn) const {
    if (const int key = job_.FirstKey(turn / 2); key < job_.task.key_end) {
      if (key + Tiles::kKeys > job_.task.old_keys) AwaitEarlierKernels();
      job_.template CopyTile<kThreads, /*kReadOnce=*/true>(
          turn % 2 == 0 ? KvPart::kKey : KvPart::kValue, key, Buffer(turn));
    }
    EndCopyGroup();
  }

  __device__ void LoadQueries() {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = LaneIndex() / 4 + 8 * half;
      const auto* pairs = reinterpret_cast<const Bf16Pair*>(job_.Query(row)) + LaneIndex() % 4;
#pragma unroll
      for (int i = 0; i < 2 * kSteps; ++i) {
        queries_[i / 2].matrix[i % 2 * 2 + half] = row < job_.rows() ? pairs[4 * i] : 0;
      }
    }
  }

  // Each warp scores its keys and leaves the scores where those keys were, for all to read.
  __device__ void Score(Tile keys, float (&scores)[kTileScores]) const {
    constexpr int kOwn = kTileScores / kWarps;
    const auto exchange = [&](int warp, int i) {
      const SharedAddress start = keys.At(warp * kWarpKeys, 0);
      return PointerTo<float4>(start) + i / 4 * kWarpSize + LaneIndex();
    };
    float own[kOwn] = {};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int key = 0; key < kWarpKeys; key += 16) {
        MultiplyAdd(queries_[step], LoadRightRows(keys, warp_ * kWarpKeys + key, step),
                    own + key / 2);
      }
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kOwn; i += 4) {
      *exchange(warp_, i) = {own[i], own[i + 1], own[i + 2], own[i + 3]};
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kTileScores; i += 4) {
      const float4 four = *exchange(i / kOwn, i % kOwn);
      scores[i] = four.x, scores[i + 1] = four.y, scores[i + 2] = four.z, scores[i + 3] = four.w;
    }
  }

  __device__ void Weigh(int key, float (&scores)[kTileScores]) {
    float rescale[2] = {1, 1};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (8 * half >= job_.rows()) continue;
      job_.Hide(scores, half, LaneIndex() / 4 + 8 * half, key);
      rescale[half] = WeighTile(scores, half, log2_scale_, rows_.span[half]);
    }
    Rescale(rows_.of_span, rescale);
  }

  __device__ void AddValues(Tile values, const float (&weights)[kTileScores]) {
#pragma unroll
    for (int step = 0; step < Tiles::kKeySteps; ++step) {
      const Fragments left = RoundToFragments(weights + 8 * step);
#pragma unroll
      for (int dim = 0; dim < kWarpDims; dim += 16) {
        MultiplyAdd(left, LoadRightColumns(values, step, warp_ * kWarpDims + dim),
                    rows_.of_span + dim / 2);
      }
    }
  }

  const AttentionJob<kHeadDim>& job_;
  const SharedAddress memory_;
  const float log2_scale_;
  const int warp_;
  Fragments queries_[kSteps];
  RowPair<kWarpDims / 2> rows_;
};

template <int kHeadDim>
__global__ void __launch_bounds__(kThreads, kDecodeBlocksPerMultiprocessor)
    DecodeAttention(const __grid_constant__ Attention attention) {
  extern __shared__ uint4 dynamic_shared[];
  AllowNextKernel();
  ForEachJob<kHeadDim>(attention, attention.tasks().decode, [&](const auto& job) {
    __builtin_assume(!job.shared());
    DecodeJob<kHeadDim>(job, AddressOf(dynamic_shared), attention.log2_scale).Run();
  });
  // Blocks with no job leave at once, to make room for the next product's early loads.
  if (blockIdx.x == 0) AwaitEarlierKernels();
}

template <int kHeadDim>
cudaError_t LaunchForHeadDim(const Queue& queue, const Attention& attention) {
  const dim3 grid(kDecodeBlocksPerMultiprocessor * queue.multiprocessors);
  return Launch<DecodeAttention<kHeadDim>>(
      queue, {grid, kThreads, kBuffers * HeadTiles<kHeadDim>::kKeyBytes}, attention);
}

}  // namespace

cudaError_t LaunchDecodeAttention(const Queue& queue, const Attention& attention) {
  return WithHeadDim(attention.kv.attention.head_dim,
                     [&]<int kHeadDim>() { return LaunchForHeadDim<kHeadDim>(queue, attention); });
}

}  // namespace reprise::cuda
