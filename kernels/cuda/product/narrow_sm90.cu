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
struct Tiles {
  static constexpr int kOutputs = kGroups * kGroupRows;
  static constexpr int kWeightBytes = kOutputs * BoxTile::kRowBytes;
  static constexpr int kStageBytes = kWeightBytes + kRows * BoxTile::kRowBytes;
  static constexpr int kStages = kRingBytes / kStageBytes;
  static constexpr int kThreads = kGroups * kGroupThreads + kWarpSize;

  struct Place {
    int first_row;
    int slice;
    int first_output;
  };

  static constexpr int Count(const ProductShape& shape) {
    return CeilDiv(shape.rows, kRows) * shape.slices * CeilDiv(shape.outputs, kOutputs);
  }

  // Tiles that share weights are neighbours, so they run at the same time.
  static constexpr Place At(const ProductShape& shape, int tile) {
    const int row_tiles = CeilDiv(shape.rows, kRows);
    return {tile % row_tiles * kRows, tile / row_tiles % shape.slices,
            tile / row_tiles / shape.slices * kOutputs};
  }
};

template <int kRows, int kGroups>
__device__ void LoadTiles(const CUtensorMap& weight, const CUtensorMap& x,
                          const ProductShape& shape, RingCursor ring) {
  using T = Tiles<kRows, kGroups>;
  const uint64_t weight_policy = CachePolicy(/*read_once=*/shape.rows <= kRows);
  const auto column = [&](typename T::Place place, int block) {
    return shape.SliceBegin(place.slice) + block * kProductBlock;
  };
  const auto load_weights = [&](const RingCursor& stage, typename T::Place place, int block) {
    stage.Claim(T::kStageBytes);
    LoadBox(weight, {column(place, block), place.first_output}, stage, 0, weight_policy);
  };

  PrefetchMap(x);
  const auto first = T::At(shape, blockIdx.x);
  int loaded_early = min(T::kStages, shape.SliceBlocks(first.slice));
  RingCursor ahead = ring;
  for (int block = 0; block < loaded_early; ++block, ahead.Advance()) {
    load_weights(ahead, first, block);
  }
  AwaitEarlierKernels();

  for (int tile = blockIdx.x; tile < T::Count(shape); tile += gridDim.x, loaded_early = 0) {
    const auto place = T::At(shape, tile);
    const int blocks = shape.SliceBlocks(place.slice);
    for (int block = 0; block < blocks; ++block, ring.Advance()) {
      if (block >= loaded_early) load_weights(ring, place, block);
      LoadBox(x, {column(place, block), place.first_row}, ring, T::kWeightBytes);
    }
  }
  // Only now: the next product's early loads should fill the gap after this one, not compete.
  AllowNextKernel();
}

template <int kRows, int kGroups>
__global__ void __launch_bounds__(Tiles<kRows, kGroups>::kThreads)
    NarrowProduct(const __grid_constant__ CUtensorMap weight, const __grid_constant__ CUtensorMap x,
                  const __grid_constant__ Product product) {
  using T = Tiles<kRows, kGroups>;
  constexpr int kReaders = kGroups * kGroupWarps;
  __shared__ RingBarriers<T::kStages> barriers;
  if (threadIdx.x == 0) barriers.Initialize(kReaders);
  __syncthreads();
  RingCursor ring(barriers, T::kStages, AlignedDynamicShared(), T::kStageBytes);
  const ProductShape& shape = product.shape;
  const int warp = WarpIndex();

  if (warp == kReaders) {
    if (LaneIndex() == 0) LoadTiles<kRows, kGroups>(weight, x, shape, ring);
    return;
  }
  AwaitEarlierKernels();
  for (int tile = blockIdx.x; tile < T::Count(shape); tile += gridDim.x) {
    const auto place = T::At(shape, tile);
    float sums[kRows / 2];
    MultiplyStages<1>(ring, shape.SliceBlocks(place.slice),
                      warp / kGroupWarps * kGroupRows * BoxTile::kRowBytes, T::kWeightBytes, sums);
    StoreTransposedResult(sums, product, place.slice, place.first_output + warp * 16,
                          place.first_row);
  }
}

template <int kRows, int kGroups>
cudaError_t LaunchTiled(const Queue& queue, const Product& product) {
  using T = Tiles<kRows, kGroups>;
  const ProductShape& shape = product.shape;
  CUtensorMap weight;
  CUtensorMap x;
  if (const cudaError_t error =
          MakeTensorMap({product.weight, shape.inputs, shape.outputs, T::kOutputs}, weight)) {
    return error;
  }
  if (const cudaError_t error = MakeTensorMap({product.x, shape.inputs, shape.rows, kRows}, x)) {
    return error;
  }
  // Fewer blocks with equal shares finish sooner than a last round on part of the GPU.
  const int rounds = CeilDiv(T::Count(shape), queue.multiprocessors);
  const dim3 grid(CeilDiv(T::Count(shape), rounds));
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
  const int rows = CeilDiv(product.shape.rows, CeilDiv(product.shape.rows, 128));
  if (rows <= 8) return LaunchForRows<8>(queue, product, warpgroups);
  if (rows <= 16) return LaunchForRows<16>(queue, product, warpgroups);
  if (rows <= 32) return LaunchForRows<32>(queue, product, warpgroups);
  if (rows <= 64) return LaunchForRows<64>(queue, product, warpgroups);
  if (rows <= 96) return LaunchForRows<96>(queue, product, warpgroups);
  return LaunchForRows<128>(queue, product, warpgroups);
}

}  // namespace reprise::cuda
