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

template <int kRows, int kGroups>
struct Ring {
  static constexpr int kOutputs = kGroups * kGroupRows;
  static constexpr int kWeightBytes = kOutputs * BoxTile::kRowBytes;
  static constexpr int kStageBytes = kWeightBytes + kRows * BoxTile::kRowBytes;
  static constexpr int kStages = kRingBytes / kStageBytes;
  static constexpr int kThreads = kGroups * kGroupThreads + kWarpSize;

  using Tiles = ProductTiles<kRows, kOutputs>;
};

template <int kRows, int kGroups>
__device__ void LoadTiles(const CUtensorMap& weight, const CUtensorMap& x, const Product& product,
                          RingCursor ring) {
  using T = Ring<kRows, kGroups>;
  const ProductShape& shape = product.shape;
  const uint64_t weight_policy = CachePolicy(/*read_once=*/shape.rows <= kRows || product.routed());
  const auto load_weights = [&](const RingCursor& stage, const TilePlace& place, int block) {
    stage.Claim(T::kStageBytes);
    LoadBox(weight,
            {place.first_column + block * kProductBlock, place.first_output, place.rows.expert},
            stage, 0, weight_policy);
  };

  PrefetchMap(x);
  int loaded_early = 0;
  if (!product.routed()) {
    const TilePlace first = typename T::Tiles(product).At(blockIdx.x);
    for (RingCursor ahead = ring; loaded_early < min(T::kStages, first.blocks); ahead.Advance()) {
      load_weights(ahead, first, loaded_early++);
    }
  }
  AwaitEarlierKernels();

  const typename T::Tiles tiles(product);
  for (int tile = blockIdx.x; tile < tiles.count(); tile += gridDim.x, loaded_early = 0) {
    const TilePlace place = tiles.At(tile);
    const int x_column = shape.FirstXColumn(place.first_output) + place.first_column;
    for (int block = 0; block < place.blocks; ++block, ring.Advance()) {
      if (block >= loaded_early) load_weights(ring, place, block);
      LoadBox(x, {x_column + block * kProductBlock, place.rows.first_row}, ring, T::kWeightBytes);
    }
  }
  // Only now: the next product's early loads should fill the gap after this one, not compete.
  AllowNextKernel();
}

template <int kRows, int kGroups>
__global__ void __launch_bounds__(Ring<kRows, kGroups>::kThreads)
    NarrowProduct(const __grid_constant__ CUtensorMap weight, const __grid_constant__ CUtensorMap x,
                  const __grid_constant__ Product product) {
  using T = Ring<kRows, kGroups>;
  constexpr int kReaders = kGroups * kGroupWarps;
  __shared__ RingBarriers<T::kStages> barriers;
  if (threadIdx.x == 0) barriers.Initialize(kReaders);
  __syncthreads();
  RingCursor ring(barriers, T::kStages, AlignedDynamicShared(), T::kStageBytes);
  const int warp = WarpIndex();

  if (warp == kReaders) {
    if (LaneIndex() == 0) LoadTiles<kRows, kGroups>(weight, x, product, ring);
    return;
  }
  AwaitEarlierKernels();
  const typename T::Tiles tiles(product);
  for (int tile = blockIdx.x; tile < tiles.count(); tile += gridDim.x) {
    const TilePlace place = tiles.At(tile);
    float sums[kRows / 2];
    MultiplyStages<1>(ring, place.blocks, warp / kGroupWarps * kGroupRows * BoxTile::kRowBytes,
                      T::kWeightBytes, sums);
    StoreTransposedResult(sums, product, place, warp);
  }
}

template <int kRows, int kGroups>
cudaError_t LaunchTiled(const Queue& queue, const Product& product) {
  using T = Ring<kRows, kGroups>;
  const ProductShape& shape = product.shape;
  CUtensorMap weight;
  CUtensorMap x;
  if (const cudaError_t error = MakeTensorMap(
          {product.weight, shape.inputs, shape.outputs, T::kOutputs, shape.experts}, weight)) {
    return error;
  }
  if (const cudaError_t error = MakeTensorMap({product.x, shape.x_columns, shape.rows, kRows}, x)) {
    return error;
  }
  const dim3 grid(T::Tiles::Blocks(product, queue.multiprocessors));
  return Launch<NarrowProduct<kRows, kGroups>>(
      queue, {grid, T::kThreads, T::kStages * T::kStageBytes + kTileAlignment}, weight, x, product);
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
