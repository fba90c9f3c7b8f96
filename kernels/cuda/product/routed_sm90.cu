// The experts' product where each expert has many rows. It is bound by memory and by the tensor
// cores alike, so a tile takes all of an expert's rows and its weights are read once. The weights
// are the left operand, which lets the tile's height follow the rows in small steps. The two blocks
// of a cluster take neighbouring outputs, and share each load of rows.
#include <algorithm>

#include "kernels/cuda/product/ring_product.cuh"
#include "kernels/cuda/product/transposed_result.cuh"

namespace reprise::cuda {
namespace {

constexpr int kCluster = 2;
constexpr int kReaders = 2 * kGroupWarps;
constexpr int kThreads = 3 * kGroupThreads;
constexpr int kOutputs = 2 * kGroupRows;
constexpr int kRowStep = 32;  // Rows are loaded, multiplied and stored in multiples of this.
constexpr int kStepBytes = kRowStep * BoxTile::kRowBytes;
constexpr int kWeightBytes = kOutputs * BoxTile::kRowBytes;
constexpr int kStageBytes = kWeightBytes + kRoutedRows * BoxTile::kRowBytes;
constexpr int kStagingBytes = 2 * kStepBytes;  // For each warpgroup.
constexpr int kStages = 4;

struct RoutedMaps {
  CUtensorMap x;
  CUtensorMap weight;
};

// Calls `visit(rows, first_output)` for each tile of this block. A tile has all the slices.
template <typename Visit>
__device__ void ForEachTile(const Product& product, const Visit& visit) {
  const int across = CeilDiv(product.shape.outputs, kCluster * kOutputs);
  const int tiles = *product.expert_tiles.count * across;
  for (int tile = blockIdx.x / kCluster; tile < tiles; tile += gridDim.x / kCluster) {
    visit(product.expert_tiles.tiles[tile / across],
          (tile % across * kCluster + blockIdx.x % kCluster) * kOutputs);
  }
}

__device__ void LoadTiles(const RoutedMaps& maps, const Product& product, RingCursor ring) {
  const uint64_t weight_policy = CachePolicy(/*read_once=*/true);
  ForEachTile(product, [&](RowTile rows, int first_output) {
    const int steps = CeilDiv(rows.rows, kRowStep);
    for (int column = 0; column < product.shape.inputs; column += kProductBlock, ring.Advance()) {
      ring.Claim(kWeightBytes + steps * kStepBytes);
      LoadBox(maps.weight, {column, first_output, rows.expert}, ring, 0, weight_policy);
      for (int step = blockIdx.x % kCluster; step < steps; step += kCluster) {
        LoadBoxIntoPair(maps.x, {column, rows.first_row + step * kRowStep}, ring,
                        kWeightBytes + step * kStepBytes, CachePolicy(/*read_once=*/false));
      }
    }
  });
}

// Stores a warpgroup's part of one slice. Parts are much of the traffic, so they pass through
// shared memory and leave as whole cache lines.
template <int kCount>
__device__ void StorePart(const float (&sums)[kCount], const Product& product,
                          const TilePlace& place, int warp, SharedAddress staging) {
  constexpr int kRowsAtOnce = kGroupThreads / BoxTile::kVectors;
  const ProductShape& shape = product.shape;
  const int group = warp / kGroupWarps;
  const int lane = LaneIndex();
  const int own_row = threadIdx.x % kGroupThreads / BoxTile::kVectors;
  const int own_vector = lane % BoxTile::kVectors;
  const int output = place.first_output + group * kGroupRows + own_vector * kVectorElements;
  Bf16* out = static_cast<Bf16*>(product.out) + output +
              (int64_t{place.slice} * shape.rows + place.rows.first_row + own_row) * shape.outputs;
  const int rows = output < shape.outputs ? place.rows.rows : 0;

  SynchronizeWarpgroup(group);  // The last part has left.
#pragma unroll
  for (int first = 0; first < 2 * kCount; first += kRowStep) {
    const BoxTile tile{staging + group * kStagingBytes + first / kRowStep % 2 * kStepBytes};
#pragma unroll
    for (int row = 0; row < kRowStep; row += 16) {
      StoreMatricesTransposed(
          RoundToFragments(sums + (first + row) / 2),
          tile.At(row + lane / 16 * 8 + lane % 8, 2 * (warp % kGroupWarps) + lane / 8 % 2));
    }
    SynchronizeWarpgroup(group);
#pragma unroll
    for (int row = 0; row < kRowStep; row += kRowsAtOnce) {
      const Bf16Vector vector = LoadVector(PointerTo<Bf16>(tile.At(row + own_row, own_vector)));
      if (first + row + own_row < rows) StoreVector(vector, out + (first + row) * shape.outputs);
    }
  }
}

// Instructions name their number of rows, so each multiple of kRowStep has code of its own.
template <ProductResult kResult, int kRows = kRowStep>
__device__ void MultiplyTile(const Product& product, TilePlace place, RingCursor& ring, int warp,
                             SharedAddress staging) {
  if constexpr (kRows < kRoutedRows) {
    if (place.rows.rows > kRows) {
      return MultiplyTile<kResult, kRows + kRowStep>(product, place, ring, warp, staging);
    }
  }
  const int slices = kResult == ProductResult::kGated ? 1 : product.shape.slices;
  for (place.slice = 0; place.slice < slices; ++place.slice) {
    float sums[kRows / 2];
    MultiplyStages<kCluster>(ring, product.shape.SliceBlocks(place.slice),
                             warp / kGroupWarps * kGroupRows * BoxTile::kRowBytes, kWeightBytes,
                             sums);
    if constexpr (kResult == ProductResult::kGated) {
      StoreTransposedResult(sums, product, place, warp);
    } else {
      StorePart(sums, product, place, warp, staging);
    }
  }
}

template <ProductResult kResult>
__global__ void __launch_bounds__(kThreads, 1)
    RoutedProduct(const __grid_constant__ RoutedMaps maps,
                  const __grid_constant__ Product product) {
  __shared__ RingBarriers<kStages> barriers;
  if (threadIdx.x == 0) {
    barriers.Initialize(kReaders * kCluster);
    PrefetchMap(maps.x);
    PrefetchMap(maps.weight);
  }
  SynchronizeCluster();
  const SharedAddress memory = AlignedDynamicShared();
  RingCursor ring(barriers, kStages, memory, kStageBytes);
  const int warp = WarpIndex();
  AwaitEarlierKernels();

  if (warp >= kReaders) {
    ShrinkRegisters<40>();
    if (warp == kReaders && LaneIndex() == 0) {
      LoadTiles(maps, product, ring);
      AllowNextKernel();
    }
    __syncwarp();
  } else {
    GrowRegisters<232>();
    ForEachTile(product, [&](RowTile rows, int first_output) {
      // Through a shuffle, from which the compiler learns that the choice of code does not diverge.
      rows.rows = __shfl_sync(kAllLanes, rows.rows, 0);
      MultiplyTile<kResult>(product, {rows, first_output}, ring, warp,
                            memory + kStages * kStageBytes);
    });
  }
  SynchronizeCluster();  // A block's barriers must outlast its partner's last release.
}

template <ProductResult kResult>
cudaError_t LaunchForResult(const Queue& queue, const Product& product) {
  const ProductShape& shape = product.shape;
  RoutedMaps maps;
  for (const cudaError_t error :
       {MakeTensorMap({product.x, shape.x_columns, shape.rows, kRowStep}, maps.x),
        MakeTensorMap({product.weight, shape.inputs, shape.outputs, kOutputs, shape.experts},
                      maps.weight)}) {
    if (error != cudaSuccess) return error;
  }
  const int tiles = product.expert_tiles.most * CeilDiv(shape.outputs, kCluster * kOutputs);
  const dim3 grid(std::min(tiles, queue.multiprocessors / kCluster) * kCluster);
  constexpr int kSharedBytes = kStages * kStageBytes + 2 * kStagingBytes + kTileAlignment;
  return Launch<RoutedProduct<kResult>>(queue, {grid, kThreads, kSharedBytes, kCluster}, maps,
                                        product);
}

}  // namespace

cudaError_t LaunchTallRoutedProduct(const Queue& queue, const Product& product) {
  return product.shape.result == ProductResult::kGated
             ? LaunchForResult<ProductResult::kGated>(queue, product)
             : LaunchForResult<ProductResult::kParts>(queue, product);
}

}  // namespace reprise::cuda
