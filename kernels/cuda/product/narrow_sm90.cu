// A product of few rows is a race to read the weights. One block on each multiprocessor keeps a
// deep ring of copies in flight, and fills it with weights before the kernel that makes its rows
// has finished, so memory stays busy through the small kernels between two products.
//
// Measured slower on an H100: half the ring, so that two products fit on a multiprocessor (7% on a
// step), and prefetching past the ring into L2 (3% to 9%).
#include "kernels/cuda/product/ring_product.cuh"
#include "kernels/cuda/product/transposed_result.cuh"

namespace reprise::cuda {
namespace {

// Leaves room for the small kernels before a product, which are still running when it starts.
constexpr int kRingBytes = 221 << 10;

// A ring for tiles of `kTileRows` by `kGroups` warpgroups, with `kStageBlocks` blocks in a stage.
template <int kTileRows, int kGroups, int kStageBlocks>
struct Ring {
  static constexpr int kRows = kTileRows;
  static constexpr int kOutputs = kGroups * kGroupRows;
  static constexpr int kBlocks = kStageBlocks;
  static constexpr int kReaders = kGroups * kGroupWarps;
  static constexpr int kThreads = (kReaders + 1) * kWarpSize;
  static constexpr int kWeightBytes = kBlocks * kOutputs * BoxTile::kRowBytes;
  static constexpr int kStageBytes = kWeightBytes + kBlocks * kRows * BoxTile::kRowBytes;
  static constexpr int kStages = kRingBytes / kStageBytes;

  using Tiles = ProductTiles<kRows, kOutputs>;

  // One copy brings a stage of a matrix. Where that is several blocks, they are the map's planes.
  static BoxedTensor Boxed(const void* matrix, int64_t rows, int columns, int box_rows) {
    if (kBlocks == 1) return {matrix, columns, rows, box_rows};
    return {matrix,  kBoxColumns, rows,   box_rows, columns / kBoxColumns,
            kBlocks, kBoxColumns, columns};
  }
  __device__ static BoxCorner Corner(int row, int first_column, int stage) {
    if (kBlocks == 1) return {first_column + stage * kBoxColumns, row};
    return {0, row, first_column / kBoxColumns + stage * kBlocks};
  }
};

template <typename R>
__device__ void LoadTiles(const CUtensorMap& weight, const CUtensorMap& x, const Product& product,
                          RingCursor ring) {
  const ProductShape& shape = product.shape;
  const uint64_t policy = CachePolicy(/*read_once=*/shape.rows <= R::kRows || product.routed());
  const auto load_weights = [&](const RingCursor& target, const TilePlace& place, int stage) {
    const int row = place.rows.expert * shape.outputs + place.first_output;
    target.Claim(R::kStageBytes);
    LoadBox(weight, R::Corner(row, place.first_column, stage), target, 0, policy);
  };

  PrefetchMap(x);
  int loaded_early = 0;
  if (product.may_load_early()) {
    const TilePlace first = typename R::Tiles(product).At(blockIdx.x);
    const int stages = min(R::kStages, first.blocks / R::kBlocks);
    for (RingCursor ahead = ring; loaded_early < stages; ahead.Advance()) {
      load_weights(ahead, first, loaded_early++);
    }
  }
  AwaitEarlierKernels();

  const typename R::Tiles tiles(product);
  for (int tile = blockIdx.x; tile < tiles.count(); tile += gridDim.x, loaded_early = 0) {
    const TilePlace place = tiles.At(tile);
    const int x_column = shape.FirstXColumn(place.first_output) + place.first_column;
    for (int stage = 0; stage < place.blocks / R::kBlocks; ++stage, ring.Advance()) {
      if (stage >= loaded_early) load_weights(ring, place, stage);
      LoadBox(x, R::Corner(place.rows.first_row, x_column, stage), ring, R::kWeightBytes);
    }
  }
  // Only now: the next product's early loads should fill the gap after this one, not compete.
  AllowNextKernel();
}

template <typename R>
__global__ void __launch_bounds__(R::kThreads)
    NarrowProduct(const __grid_constant__ CUtensorMap weight, const __grid_constant__ CUtensorMap x,
                  const __grid_constant__ Product product) {
  __shared__ RingBarriers<R::kStages> barriers;
  if (threadIdx.x == 0) barriers.Initialize(R::kReaders);
  __syncthreads();
  RingCursor ring(barriers, R::kStages, AlignedDynamicShared(), R::kStageBytes);
  const int warp = WarpIndex();

  if (warp == R::kReaders) {
    if (LaneIndex() == 0) LoadTiles<R>(weight, x, product, ring);
    return;
  }
  AwaitEarlierKernels();
  const typename R::Tiles tiles(product);
  for (int tile = blockIdx.x; tile < tiles.count(); tile += gridDim.x) {
    const TilePlace place = tiles.At(tile);
    float sums[R::kRows / 2];
    MultiplyStages<1, R::kBlocks, R::kOutputs>(ring, place.blocks / R::kBlocks,
                                               warp / kGroupWarps * kGroupRows * BoxTile::kRowBytes,
                                               R::kWeightBytes, sums);
    StoreTransposedResult(sums, product, place, warp);
  }
}

template <typename R>
cudaError_t LaunchRing(const Queue& queue, const Product& product) {
  const ProductShape& shape = product.shape;
  const int64_t weight_rows = int64_t{shape.experts} * shape.outputs;
  CUtensorMap weight;
  CUtensorMap x;
  for (const cudaError_t error :
       {MakeTensorMap(R::Boxed(product.weight, weight_rows, shape.inputs, R::kOutputs), weight),
        MakeTensorMap(R::Boxed(product.x, shape.rows, shape.x_columns, R::kRows), x)}) {
    if (error != cudaSuccess) return error;
  }
  const dim3 grid(R::Tiles::Blocks(product, queue.multiprocessors));
  return Launch<NarrowProduct<R>>(
      queue, {grid, R::kThreads, R::kStages * R::kStageBytes + kTileAlignment}, weight, x, product);
}

// Handing a stage over costs the same whatever its size, so small tiles take several blocks at
// a time, where the slices divide that way.
template <int kRows, int kGroups>
cudaError_t LaunchTiled(const Queue& queue, const Product& product) {
  constexpr int kBlockBytes = Ring<kRows, kGroups, 1>::kStageBytes;
  constexpr int kBlocks = kBlockBytes <= (12 << 10) ? 4 : kBlockBytes <= (24 << 10) ? 2 : 1;
  const ProductShape& shape = product.shape;
  bool divides = shape.head_stride % kProductBlock == 0;
  for (const int end : shape.slice_ends) divides &= end % (kBlocks * kProductBlock) == 0;
  return divides ? LaunchRing<Ring<kRows, kGroups, kBlocks>>(queue, product)
                 : LaunchRing<Ring<kRows, kGroups, 1>>(queue, product);
}

template <int kRows>
cudaError_t LaunchForRows(const Queue& queue, const Product& product, int warpgroups) {
  return warpgroups == 1 ? LaunchTiled<kRows, 1>(queue, product)
                         : LaunchTiled<kRows, 2>(queue, product);
}

}  // namespace

cudaError_t LaunchNarrowProduct(const Queue& queue, const Product& product, int warpgroups) {
  const int rows = product.TileRows(128);
  if (rows <= 8) return LaunchForRows<8>(queue, product, warpgroups);
  if (rows <= 16) return LaunchForRows<16>(queue, product, warpgroups);
  if (rows <= 32) return LaunchForRows<32>(queue, product, warpgroups);
  if (rows <= 64) return LaunchForRows<64>(queue, product, warpgroups);
  if (rows <= 96) return LaunchForRows<96>(queue, product, warpgroups);
  return LaunchForRows<128>(queue, product, warpgroups);
}

}  // namespace reprise::cuda
