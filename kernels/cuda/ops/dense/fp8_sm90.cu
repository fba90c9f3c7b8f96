// The product of FP8 operands, for any rows and any scales. The weights are the left operand, so a
// thread has two outputs. A warpgroup scales one block's sums while the other's are on the tensor
// cores; making them take turns gains nothing, and nor does sharing loads between two blocks.
#include "kernels/cuda/ops/dense/fp8_ring.cuh"
#include "kernels/cuda/ops/dense/staged_result.cuh"

namespace reprise::cuda {
namespace {

// Each of `kGroupCount` warpgroups takes `kPassCount` times 64 outputs.
template <int kTileRows, int kGroupCount, int kPassCount>
struct Tiling
    : Fp8Ring<kTileRows, kGroupCount * kPassCount, StagingBytesFor(kTileRows, kGroupCount)> {
  static constexpr int kGroups = kGroupCount;
  static constexpr int kPasses = kPassCount;
  static constexpr int kReaders = kGroups * kGroupWarps;
  // Two passes need more registers than a block starts with, and take a whole warpgroup's.
  static constexpr int kThreads = (kReaders + (kPasses > 1 ? kGroupWarps : 1)) * kWarpSize;
};

// Adds one stage's block to a warp's sums for the stage's weight tile `tile`.
template <typename T>
__device__ void AddBlock(SharedAddress stage, int tile, int warp, float (&block)[T::kRows / 2],
                         float (&sums)[T::kRows / 2]) {
  StartBlock(stage + tile * kCodeBytes, stage + T::kX, block);
  const float* of_outputs = PointerTo<float>(stage + T::kWeightScales + tile * kBlockScaleBytes) +
                            warp % kGroupWarps * 16 + LaneIndex() / 4;
  const float of_output[2] = {of_outputs[0], of_outputs[8]};
  const float4* of_rows = PointerTo<float4>(stage + T::kXScales) + LaneIndex() % 4;
  float4 next = of_rows[0];
  AwaitProducts<0>();
  Pin(block);
#pragma unroll
  for (int first = 0; first < T::kRows / 2; first += 8) {
    const float of_row[4] = {next.x, next.y, next.z, next.w};
    if (first + 8 < T::kRows / 2) next = of_rows[first / 2 + 4];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float scale = of_row[i / 4 * 2 + i % 2] * of_output[i / 2 % 2];
      sums[first + i] = fmaf(block[first + i], scale, sums[first + i]);
    }
  }
  Pin(sums);
}

template <typename T>
__device__ void MultiplyTiles(const Product& product, RingCursor ring, int warp,
                              SharedAddress staging) {
  AwaitEarlierKernels();
  const int row_tiles = RowTileCount(product, T::kRows);
  float block[T::kRows / 2] = {};
  for (int tile = blockIdx.x; tile < T::Count(product, row_tiles); tile += gridDim.x) {
    float sums[T::kPasses][T::kRows / 2] = {};
    const int stages = __shfl_sync(kAllLanes, PlaceOf<T>(product, row_tiles, tile).stages, 0);
#pragma unroll 1
    for (int stage = 0; stage < stages; ++stage, ring.Advance()) {
      ring.AwaitFilled();
#pragma unroll
      for (int pass = 0; pass < T::kPasses; ++pass) {
        AddBlock<T>(ring.memory(), pass * T::kGroups + warp / kGroupWarps, warp, block, sums[pass]);
      }
      ring.Release();
    }
    TilePlace place = PlaceOf<T>(product, row_tiles, tile);
#pragma unroll
    for (int pass = 0; pass < T::kPasses; ++pass, place.first_output += T::kGroups * kWeightTile) {
      StoreResult(sums[pass], product, place, warp, staging);
    }
  }
}

template <typename T>
__global__ void __launch_bounds__(T::kThreads, 1)
    Fp8Product(const __grid_constant__ Product product) {
  __shared__ RingBarriers<T::kStages> barriers;
  if (threadIdx.x == 0) barriers.Initialize(T::kReaders);
  __syncthreads();
  const SharedAddress memory = AlignedDynamicShared();
  const RingCursor ring(barriers, T::kStages, memory, T::kStageBytes);
  const int warp = WarpIndex();

  const auto load = [&] { LoadTiles<T>(product, ring); };
  const auto multiply = [&] { MultiplyTiles<T>(product, ring, warp, memory + T::kRingBytes); };
  if constexpr (T::kPasses > 1) {
    LoadOrMultiply</*kLoaderRegisters=*/40>(warp, load, multiply);
  } else if (warp < T::kReaders) {
    multiply();
  } else if (LaneIndex() == 0) {
    load();
    AllowNextKernel();
  }
}

template <typename T>
cudaError_t LaunchTiling(const Queue& queue, const Product& product) {
  if (const cudaError_t error = LaunchRoundInputs(queue, product, T::kRows)) return error;
  return Launch<Fp8Product<T>>(queue, T::Grid(queue, product, T::kThreads), product);
}

template <int kGroups>
cudaError_t LaunchForGroups(const Queue& queue, const Product& product) {
  const int rows = Fp8TileRows(product, Fp8Tile::k128);
  if (rows == 16) return LaunchTiling<Tiling<16, kGroups, 1>>(queue, product);
  if (rows == 32) return LaunchTiling<Tiling<32, kGroups, 1>>(queue, product);
  if (rows == 64) return LaunchTiling<Tiling<64, kGroups, 1>>(queue, product);
  if (rows == 96) return LaunchTiling<Tiling<96, kGroups, 1>>(queue, product);
  return LaunchTiling<Tiling<kFp8TileRows, kGroups, 1>>(queue, product);
}

}  // namespace

int Fp8TileRows(const Product& product, Fp8Tile tile) {
  if (tile == Fp8Tile::k256) return kFp8TileRows;
  const int rows = product.TileRows(kFp8TileRows);
  return rows <= 16 ? 16 : AlignUp(rows, 32);
}

cudaError_t LaunchFp8Product(const Queue& queue, const Product& product, Fp8Tile tile) {
  switch (tile) {
    case Fp8Tile::k64:
      return LaunchForGroups<1>(queue, product);
    case Fp8Tile::k128:
      return LaunchForGroups<2>(queue, product);
    case Fp8Tile::k256:
      return LaunchTiling<Tiling<kFp8TileRows, 2, 2>>(queue, product);
  }
  return cudaErrorNotSupported;
}

}  // namespace reprise::cuda
