// A product of many rows is bound by the tensor cores. Each block has one warp that issues copies
// and two warpgroups that each own 64 rows by 256 outputs. The activation and the sum of slices
// happen in registers, so neither their inputs nor the parts ever reach memory.
#include <algorithm>

#include "kernels/cuda/ops/dense/ring_product.cuh"
#include "kernels/cuda/ops/dense/tile_bands.h"
#include "kernels/cuda/ops/dense/wide_result.cuh"

namespace reprise::cuda {
namespace {

constexpr int kReaders = 2 * kGroupWarps;
constexpr int kThreads = 3 * kGroupThreads;
constexpr int kWideRows = 2 * kGroupRows;
constexpr int kXBytes = kWideRows * BoxTile::kRowBytes;
constexpr int kStageBytes = kXBytes + kWideOutputs * BoxTile::kRowBytes;
constexpr int kBandRows = 2048;

// Gated results are half as wide, which leaves room for a fourth stage.
constexpr int Stages(ProductResult result) { return result == ProductResult::kGated ? 4 : 3; }

struct WideMaps {
  CUtensorMap x;
  CUtensorMap weight;
  CUtensorMap out;
};

// Calls `visit(first_row, first_output)` for each tile of this block. A tile has all the slices.
template <int kCluster, typename Visit>
__device__ void ForEachTile(const Product& product, const Visit& visit) {
  constexpr int kClusterRows = kCluster * kWideRows;
  constexpr int kBand = kBandRows / kClusterRows;
  const int down = CeilDiv(product.shape.rows, kClusterRows);
  const int across = CeilDiv(product.shape.outputs, kWideOutputs);
  for (int tile = blockIdx.x / kCluster; tile < down * across; tile += gridDim.x / kCluster) {
    const TileIndex index = InBands(tile, down, across, kBand);
    visit((index.down * kCluster + blockIdx.x % kCluster) * kWideRows, index.across * kWideOutputs);
  }
}

template <int kCluster>
__device__ void LoadTiles(const WideMaps& maps, const Product& product, RingCursor ring) {
  const ProductShape& shape = product.shape;
  // Weights stream past a band once, and should not push its rows out of L2.
  const uint64_t weight_policy = CachePolicy(/*read_once=*/true);
  ForEachTile<kCluster>(product, [&](int first_row, int first_output) {
    const int x_column = shape.FirstXColumn(first_output);
    for (int column = 0; column < shape.inputs; column += kProductBlock, ring.Advance()) {
      ring.Claim(kStageBytes);
      LoadBox(maps.x, {x_column + column, first_row}, ring, 0);
      if constexpr (kCluster == 1) {
        LoadBox(maps.weight, {column, first_output}, ring, kXBytes, weight_policy);
      } else {
        const int share = blockIdx.x % kCluster * (kWideOutputs / kCluster);
        LoadBoxIntoCluster(maps.weight, {column, first_output + share}, ring,
                           kXBytes + share * BoxTile::kRowBytes, weight_policy);
      }
    }
  });
}

// The running fp32 sum of a thread's rounded slices. Registers cannot hold it beside the
// accumulators, so they keep its upper halves and the idle staging area keeps the lower ones.
class SliceTotal {
 public:
  __device__ explicit SliceTotal(SharedAddress staging)
      : lower_(PointerTo<StoredFragments>(staging) + LaneIndex()) {}

  __device__ void Start(const float (&sums)[kSums]) {
#pragma unroll
    for (int i = 0; i < kSums / 8; ++i) upper_[i] = RoundToFragments(sums + 8 * i);
  }

  // After the last slice, the upper halves are the rounded total.
  __device__ void Add(const float (&sums)[kSums], bool after_first, bool last) {
    if (after_first) AwaitStagingFree();
#pragma unroll
    for (int i = 0; i < kSums / 8; ++i) {
      SplitSums total = {{upper_[i]}, after_first ? StoredFragments{} : lower_[i * kWarpSize]};
      total.Add(RoundToFragments(sums + 8 * i), last);
      upper_[i] = total.upper;
      if (!last) lower_[i * kWarpSize] = total.lower;
    }
  }

  __device__ const Fragments& Rounded(int i) const { return upper_[i]; }

 private:
  Fragments upper_[kSums / 8];
  StoredFragments* lower_;
};

template <ProductResult kResult, int kCluster>
__device__ void MultiplyTiles(const CUtensorMap& out, const Product& product, RingCursor ring,
                              int warp, SharedAddress staging) {
  const ProductShape& shape = product.shape;
  ForEachTile<kCluster>(product, [&](int first_row, int first_output) {
    if (first_row + warp / kGroupWarps * kGroupRows >= shape.rows) {
      SkipStages<kCluster>(ring, CeilDiv(shape.inputs, kProductBlock));
      return;
    }
    const int row = first_row + warp * kWarpRows;
    float sums[kSums];
    const auto multiply = [&](int slice) {
      MultiplyStages<kCluster>(ring, shape.SliceBlocks(slice),
                               warp / kGroupWarps * kGroupRows * BoxTile::kRowBytes, kXBytes, sums);
    };
    if constexpr (kResult == ProductResult::kGated) {
      multiply(0);
      StageSums<kResult>(sums, shape.activation, staging);
      StoreStaged<kResult>(product, staging, out, {first_output, row});
    } else if constexpr (kResult == ProductResult::kSum) {
      SliceTotal total(staging);
      multiply(0);
      total.Start(sums);
      for (int slice = 1; slice < shape.slices; ++slice) {
        multiply(slice);
        total.Add(sums, slice == 1, slice == shape.slices - 1);
      }
      StageRows<kWideOutputs>([&](int i) { return total.Rounded(i); }, staging);
      StoreStaged<kResult>(product, staging, out, {first_output, row});
    } else {
      for (int slice = 0; slice < shape.slices; ++slice) {
        multiply(slice);
        StageSums<kResult>(sums, shape.activation, staging);
        StoreStaged<kResult>(product, staging, out, {first_output, row, slice});
      }
    }
  });
  AwaitStagingFree();
}

template <ProductResult kResult, int kCluster>
__global__ void __launch_bounds__(kThreads, 1)
    WideProduct(const __grid_constant__ WideMaps maps, const __grid_constant__ Product product) {
  __shared__ RingBarriers<Stages(kResult)> barriers;
  if (threadIdx.x == 0) {
    barriers.Initialize(kReaders * kCluster);
    PrefetchMap(maps.x);
    PrefetchMap(maps.weight);
  }
  kCluster == 1 ? __syncthreads() : SynchronizeCluster();
  const SharedAddress memory = AlignedDynamicShared();
  const RingCursor ring(barriers, Stages(kResult), memory, kStageBytes);
  const int warp = WarpIndex();
  AwaitEarlierKernels();

  const auto load = [&] { LoadTiles<kCluster>(maps, product, ring); };
  LoadOrMultiply</*kLoaderRegisters=*/40>(warp, load, [&] {
    MultiplyTiles<kResult, kCluster>(
        maps.out, product, ring, warp,
        memory + Stages(kResult) * kStageBytes + warp * StagingBytes(kResult));
  });
  // A block's barriers must outlast its partner's last release.
  if constexpr (kCluster > 1) SynchronizeCluster();
}

template <ProductResult kResult, int kCluster>
cudaError_t LaunchClusters(const Queue& queue, const Product& product) {
  const ProductShape& shape = product.shape;
  WideMaps maps;
  for (const cudaError_t error :
       {MakeTensorMap({product.x, shape.x_columns, shape.rows, kWideRows}, maps.x),
        MakeTensorMap({product.weight, shape.inputs, shape.outputs, kWideOutputs / kCluster},
                      maps.weight),
        MakeResultMap(product, maps.out)}) {
    if (error != cudaSuccess) return error;
  }
  const int tiles =
      CeilDiv(shape.rows, kCluster * kWideRows) * CeilDiv(shape.outputs, kWideOutputs);
  const dim3 grid(std::min(tiles, queue.multiprocessors / kCluster) * kCluster);
  constexpr int kSharedBytes =
      Stages(kResult) * kStageBytes + kReaders * StagingBytes(kResult) + kTileAlignment;
  return Launch<WideProduct<kResult, kCluster>>(queue, {grid, kThreads, kSharedBytes, kCluster},
                                                maps, product);
}

template <ProductResult kResult>
cudaError_t LaunchForResult(const Queue& queue, const Product& product, bool paired) {
  return paired ? LaunchClusters<kResult, 2>(queue, product)
                : LaunchClusters<kResult, 1>(queue, product);
}

}  // namespace

cudaError_t LaunchWideProduct(const Queue& queue, const Product& product, bool paired) {
  switch (product.shape.result) {
    case ProductResult::kParts:
      return LaunchForResult<ProductResult::kParts>(queue, product, paired);
    case ProductResult::kSum:
      return LaunchForResult<ProductResult::kSum>(queue, product, paired);
    case ProductResult::kGated:
      return LaunchForResult<ProductResult::kGated>(queue, product, paired);
    case ProductResult::kFloat:
      break;
  }
  return cudaErrorNotSupported;
}

}  // namespace reprise::cuda
