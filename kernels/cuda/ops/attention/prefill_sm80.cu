// Attention for many query rows on any GPU. Each of eight warps owns 16 rows. A tile's values are
// copied while its keys are scored, and the next keys while the values are weighed.
#include <algorithm>

#include "kernels/cuda/device/fp8_cache.cuh"
#include "kernels/cuda/ops/attention/job.cuh"

namespace reprise::cuda {
namespace {

constexpr int kThreads = kPrefillRows / 16 * kWarpSize;
// Registers hold the values of so many dimensions. A wider head takes several passes.
constexpr int kMostPassDims = 128;

template <int kHeadDim>
__device__ void CopyQueries(const AttentionJob<kHeadDim>& job,
                            typename HeadTiles<kHeadDim>::Tile tile) {
  constexpr int kVectors = kHeadDim / kVectorElements;
  for (int i = threadIdx.x; i < kPrefillRows * kVectors; i += kThreads) {
    const int row = i / kVectors;
    const int vector = i % kVectors;
    CopyVectorAsync(job.Query(min(row, job.rows() - 1)) + vector * kVectorElements,
                    row < job.rows(), tile.At(row, vector));
  }
}

template <KvFormat kFormat, int kHeadDim>
__device__ void FillTile(const AttentionJob<kHeadDim>& job, KvPart part, int first_key,
                         typename HeadTiles<kHeadDim>::Tile tile) {
  if constexpr (kFormat == KvFormat::kBf16) {
    job.template CopyTile<kFormat, kThreads>(part, first_key, tile);
  } else {
    constexpr int kVectors = kHeadDim / sizeof(uint4);
#pragma unroll 2
    for (int i = threadIdx.x; i < KeyTile(kHeadDim) * kVectors; i += kThreads) {
      const int row = i / kVectors;
      const int vector = i % kVectors;
      const auto stored = job.Fp8RowOf(part, first_key + row);
      const uint4 codes = reinterpret_cast<const uint4*>(stored.codes)[vector];
      const Bf16Pair factors = SameFactors(*stored.exponent);
      *PointerTo<uint4>(tile.At(row, 2 * vector)) = WidenCodes(codes, kEvenCodes, factors);
      *PointerTo<uint4>(tile.At(row, 2 * vector + 1)) = WidenCodes(codes, kOddCodes, factors);
    }
  }
}

template <int kHeadDim, KvFormat kFormat, int kDims>
__device__ void RunPass(const AttentionJob<kHeadDim>& job, int first_dim, SharedAddress memory,
                        float log2_scale) {
  using Tiles = HeadTiles<kHeadDim>;
  constexpr int kKeyTile = Tiles::kKeys;
  const typename Tiles::Tile queries{memory};
  const typename Tiles::Tile keys{memory + Tiles::kQueryBytes};
  const typename Tiles::Tile values{keys.base + Tiles::kKeyBytes};
  const int first_row = WarpIndex() * 16;
  const auto await_copies = [] {
    EndCopyGroup();
    AwaitCopyGroups<0>();
    __syncthreads();
  };

  RowPair<kDims / 2> rows;
  CopyQueries(job, queries);
  FillTile<kFormat>(job, KvPart::kKey, job.task.key_begin, keys);
  for (int key = job.task.key_begin; key < job.task.key_end; key += kKeyTile) {
    if (key > job.task.key_begin && StartsSpan(key)) rows.EndSpan();
    await_copies();
    FillTile<kFormat>(job, KvPart::kValue, key, values);
    float scores[Tiles::kScores] = {};
#pragma unroll
    for (int step = 0; step < kHeadDim / 16; ++step) {
      const Fragments left = LoadLeft(queries, first_row, step);
#pragma unroll
      for (int i = 0; i < kKeyTile; i += 16) {
        MultiplyAdd(left, LoadRightRows(keys, i, step), scores + i / 2);
      }
    }

    await_copies();
    if (key + kKeyTile < job.task.key_end) {
      FillTile<kFormat>(job, KvPart::kKey, key + kKeyTile, keys);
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

template <int kHeadDim, KvFormat kFormat>
__global__ void __launch_bounds__(kThreads, 1)
    Sm80PrefillAttention(const __grid_constant__ Attention attention) {
  extern __shared__ uint4 dynamic_shared[];
  AwaitEarlierKernels();
  ForEachJob<kHeadDim>(attention, attention.tasks().prefill, [&](const auto& job) {
    constexpr int kDims = std::min(kHeadDim, int{kMostPassDims});
#pragma unroll 1
    for (int dim = 0; dim < kHeadDim; dim += kDims) {
      RunPass<kHeadDim, kFormat, kDims>(job, dim, AddressOf(dynamic_shared), attention.log2_scale);
    }
  });
}

}  // namespace

cudaError_t LaunchSm80PrefillAttention(const Queue& queue, const Attention& attention) {
  return WithHeads(attention.kv.attention, [&]<int kHeadDim, KvFormat kFormat>() {
    return Launch<Sm80PrefillAttention<kHeadDim, kFormat>>(
        queue, {dim3(queue.multiprocessors), kThreads, AttentionSharedBytes(kHeadDim)}, attention);
  });
}

}  // namespace reprise::cuda
