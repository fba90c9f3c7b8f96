// Attention for many query rows on any GPU. Each of eight warps owns 16 rows. A tile's values are
// copied while its keys are scored, and the next keys while the values are weighed.
#include <algorithm>

#include "kernels/cuda/ops/attention/job.cuh"

namespace reprise::cuda {
namespace {

constexpr int kWarps = kPrefillRows / 16;
constexpr int kThreads = kWarps * kWarpSize;
// Registers hold the values of so many dimensions. Several warps share the rows of a wider head,
// whose job thus takes several passes, and no more shared memory.
template <int kHeadDim>
constexpr int kWarpDims = std::min(kHeadDim, 128);
template <int kHeadDim>
constexpr int kPassRows = kPrefillRows * kWarpDims<kHeadDim> / kHeadDim;
template <int kHeadDim>
constexpr int kQueryBytes = kPassRows<kHeadDim> * HeadTiles<kHeadDim>::Tile::kRowBytes;

template <int kHeadDim>
__device__ void CopyQueries(const AttentionJob<kHeadDim>& job, int first_row,
                            typename HeadTiles<kHeadDim>::Tile tile) {
  constexpr int kVectors = kHeadDim / kVectorElements;
  for (int i = threadIdx.x; i < kPassRows<kHeadDim> * kVectors; i += kThreads) {
    const int row = first_row + i / kVectors;
    const int vector = i % kVectors;
    CopyVectorAsync(job.Query(min(row, job.rows() - 1)) + vector * kVectorElements,
                    row < job.rows(), tile.At(i / kVectors, vector));
  }
}

template <int kHeadDim>
__device__ void RunPass(const AttentionJob<kHeadDim>& job, int pass_row, SharedAddress memory,
                        float log2_scale) {
  using Tiles = HeadTiles<kHeadDim>;
  constexpr int kKeyTile = Tiles::kKeys;
  const typename Tiles::Tile queries{memory};
  const typename Tiles::Tile keys{memory + kQueryBytes<kHeadDim>};
  const typename Tiles::Tile values{keys.base + Tiles::kKeyBytes};
  constexpr int kDims = kWarpDims<kHeadDim>;
  const int row_in_pass = WarpIndex() * 16 % kPassRows<kHeadDim>;
  const int first_row = pass_row + row_in_pass;
  const int first_dim = WarpIndex() * 16 / kPassRows<kHeadDim> * kDims;
  const auto await_copies = [] {
    EndCopyGroup();
    AwaitCopyGroups<0>();
    __syncthreads();
  };

  RowPair<kDims / 2> rows;
  CopyQueries(job, pass_row, queries);
  job.template CopyTile<kThreads>(KvPart::kKey, job.task.key_begin, keys);
  for (int key = job.task.key_begin; key < job.task.key_end; key += kKeyTile) {
    if (key > job.task.key_begin && StartsSpan(key)) rows.EndSpan();
    await_copies();
    job.template CopyTile<kThreads>(KvPart::kValue, key, values);
    float scores[Tiles::kScores] = {};
#pragma unroll
    for (int step = 0; step < kHeadDim / 16; ++step) {
      const Fragments left = LoadLeft(queries, row_in_pass, step);
#pragma unroll
      for (int i = 0; i < kKeyTile; i += 16) {
        MultiplyAdd(left, LoadRightRows(keys, i, step), scores + i / 2);
      }
    }

    await_copies();
    if (key + kKeyTile < job.task.key_end) {
      job.template CopyTile<kThreads>(KvPart::kKey, key + kKeyTile, keys);
    }
    float rescale[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      job.Hide(scores, half, first_row + LaneIndex() / 4 + 8 * half, key);
      rescale[half] = WeighTile(scores, half, log2_scale, rows.span[half]);
    }
    Rescale(rows.of_span, rescale);
#pragma unroll
    for (int step = 0; step < Tiles::kKeySteps; ++step) {
      const Fragments left = RoundToFragments(scores + 8 * step);
#pragma unroll
      for (int dim = 0; dim < kDims; dim += 16) {
        MultiplyAdd(left, LoadRightColumns(values, step, first_dim + dim), rows.of_span + dim / 2);
      }
    }
  }
  if (job.LeavesSpanOpen()) return job.Store(first_row, first_dim, rows.span, rows.of_span);
  rows.EndSpan();
  job.Store(first_row, first_dim, rows.total, rows.merged);
}

template <int kHeadDim>
__global__ void __launch_bounds__(kThreads, 1)
    Sm80PrefillAttention(const __grid_constant__ Attention attention) {
  extern __shared__ uint4 dynamic_shared[];
  AwaitEarlierKernels();
  ForEachPrefillJob<kHeadDim>(attention, [&](const auto& job) {
#pragma unroll 1
    for (int row = 0; row < job.rows(); row += kPassRows<kHeadDim>) {
      RunPass<kHeadDim>(job, row, AddressOf(dynamic_shared), attention.log2_scale);
    }
  });
}

}  // namespace

cudaError_t LaunchSm80PrefillAttention(const Queue& queue, const Attention& attention) {
  return WithHeadDim(attention.kv.attention.head_dim, [&]<int kHeadDim>() {
    constexpr int kSharedBytes = kQueryBytes<kHeadDim> + 2 * HeadTiles<kHeadDim>::kKeyBytes;
    return Launch<Sm80PrefillAttention<kHeadDim>>(
        queue, {dim3(queue.multiprocessors), kThreads, kSharedBytes}, attention);
  });
}

}  // namespace reprise::cuda
