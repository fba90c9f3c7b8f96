// The product of FP8 operands for many rows. With x as the left operand a thread has two rows, and
// with scales by tile its outputs have few. Scaling a sum is then one instruction and reads no
// shared memory, which the tensor cores need all of: a quarter faster than the kernel for any
// scales.
#include "kernels/cuda/ops/dense/fp8_ring.cuh"
#include "kernels/cuda/ops/dense/fp8_rounding.cuh"
#include "kernels/cuda/ops/dense/wide_result.cuh"

namespace reprise::cuda {
namespace {

constexpr int kReaders = 2 * kGroupWarps;
constexpr int kThreads = 3 * kGroupThreads;
constexpr int kTileSums = kWeightTile / 2;
constexpr int kPassTiles = 2;  // Registers hold a block's sums for only half of the outputs.

template <ProductResult kResult>
using Ring = Fp8Ring<kFp8TileRows, kWideOutputs / kWeightTile, kReaders * StagingBytes(kResult)>;

template <typename R>
__device__ void AddBlock(RingCursor& ring, int warp, float (&block)[kPassTiles * kTileSums],
                         float (&sums)[kSums]) {
  const SharedAddress stage = ring.memory();
  const SharedAddress x = stage + R::kX + warp / kGroupWarps * kGroupRows * kFp8Block;
  const float* of_rows = PointerTo<float>(stage + R::kXScales);
  const int row = warp * kWarpRows + LaneIndex() / 4;
  const float of_row[2] = {of_rows[Fp8ScalePlace(row)], of_rows[Fp8ScalePlace(row + 8)]};
#pragma unroll
  for (int tile = 0; tile < R::kWeightTiles; tile += kPassTiles) {
    StartBlock(x, stage + tile * kCodeBytes, block);
    const float* of_outputs = PointerTo<float>(stage + R::kWeightScales + tile * kBlockScaleBytes);
    float scales[kPassTiles][4];  // For even and odd runs of outputs, and each of the two rows.
#pragma unroll
    for (int i = 0; i < 4 * kPassTiles; ++i) {
      scales[i / 4][i % 4] = of_row[i % 2] * of_outputs[i / 4 * kWeightTile + i / 2 % 2 * kGateRun];
    }
    Pin(scales[0]), Pin(scales[1]);
    AwaitProducts<0>();
    Pin(block);
    if (tile + kPassTiles == R::kWeightTiles) ring.Release();
#pragma unroll
    for (int i = 0; i < kPassTiles * kTileSums; ++i) {
      float& sum = sums[tile * kTileSums + i];
      sum = fmaf(block[i], scales[i / kTileSums][i / 2 % 4], sum);
    }
    Pin(sums);
  }
}

template <typename R>
__device__ void MultiplyBlocks(RingCursor& ring, int blocks, int warp, float (&sums)[kSums]) {
  float block[kPassTiles * kTileSums] = {};
#pragma unroll
  for (float& sum : sums) sum = 0;
#pragma unroll 1
  for (int stage = 0; stage < blocks; ++stage, ring.Advance()) {
    ring.AwaitFilled();
    AddBlock<R>(ring, warp, block, sums);
  }
}

// Stages the sum of a tile's rounded slices. No registers are left for the running sum, so the idle
// staging area keeps its upper halves and L2 the lower ones.
template <typename R>
__device__ void StageSumOfSlices(const Product& product, RingCursor& ring, int warp,
                                 SharedAddress staging) {
  constexpr int kSteps = kSums / 8;
  const ProductShape& shape = product.shape;
  StoredFragments* upper = PointerTo<StoredFragments>(staging) + LaneIndex();
  StoredFragments* lower =
      reinterpret_cast<StoredFragments*>(product.fp8_sums + blockIdx.x * kFp8SumBytes) +
      warp * kSteps * kWarpSize + LaneIndex();
  static_assert(kReaders * kSteps * kWarpSize * sizeof(StoredFragments) == kFp8SumBytes);
#pragma unroll 1
  for (int slice = 0; slice < shape.slices; ++slice) {
    float sums[kSums];
    MultiplyBlocks<R>(ring, CeilDiv(shape.slice_ends[slice] - shape.SliceBegin(slice), kFp8Block),
                      warp, sums);
    if (slice == 0) {
      AwaitStagingFree();
#pragma unroll
      for (int i = 0; i < kSteps; ++i) upper[i * kWarpSize] = {RoundToFragments(sums + 8 * i)};
      continue;
    }
    const bool last = slice == shape.slices - 1;
    SplitSums totals[kSteps];
#pragma unroll
    for (int i = 0; i < kSteps; ++i)
      totals[i].lower = slice > 1 ? lower[i * kWarpSize] : StoredFragments{};
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
      totals[i].upper = upper[i * kWarpSize];
      totals[i].Add(RoundToFragments(sums + 8 * i), last);
      if (!last) upper[i * kWarpSize] = totals[i].upper, lower[i * kWarpSize] = totals[i].lower;
    }
    if (last) StageRows<kWideOutputs>([&](int i) -> Fragments { return totals[i].upper; }, staging);
  }
}

// For Product::rounds_out. A tile's gated results are one block of the next product's inputs.
__device__ void RoundStaged(const Product& product, const StagedPlace& place, int warp,
                            SharedAddress staging) {
  static_assert(ResultColumns(ProductResult::kGated) == kFp8Block);
  std::byte* block = static_cast<std::byte*>(product.out) +
                     Fp8InputBlockAt(kFp8TileRows, product.shape.outputs / kWideOutputs,
                                     place.row_tile, place.first_output / kWideOutputs);
  const int vector = LaneIndex() % kFp8BlockLanes;
  const BoxTile box = StagedBox(staging, vector / BoxTile::kVectors);
  __syncwarp();
#pragma unroll
  for (int first = 0; first < kWarpRows; first += kWarpSize / kFp8BlockLanes) {
    const int row = first + LaneIndex() / kFp8BlockLanes;
    RoundedVector(LoadVector(PointerTo<Bf16>(box.At(row, vector % BoxTile::kVectors))))
        .Store(block, kFp8TileRows, warp * kWarpRows + row);
  }
}

template <ProductResult kResult, typename R>
__device__ void MultiplyTiles(const CUtensorMap& out, const Product& product, RingCursor ring,
                              int warp, SharedAddress staging) {
  AwaitEarlierKernels();
  const int row_tiles = MostRowTiles(product, R::kRows);
  for (int tile = blockIdx.x; tile < R::Count(product, row_tiles); tile += gridDim.x) {
    const StagedPlace place = PlaceOf<R>(product, row_tiles, tile);
    if constexpr (kResult == ProductResult::kSum) {
      StageSumOfSlices<R>(product, ring, warp, staging);
    } else {
      float sums[kSums];
      MultiplyBlocks<R>(ring, place.stages, warp, sums);
      StageSums<kResult>(sums, product.shape.activation, staging);
    }
    if (kResult == ProductResult::kGated && product.rounds_out) {
      RoundStaged(product, place, warp, staging);
    } else {
      StoreStaged<kResult>(
          product, staging, out,
          {place.first_output, place.rows.first_row + warp * kWarpRows, place.slice});
    }
  }
  AwaitStagingFree();
}

template <ProductResult kResult>
__global__ void __launch_bounds__(kThreads, 1)
    WideFp8Product(const __grid_constant__ CUtensorMap out,
                   const __grid_constant__ Product product) {
  using R = Ring<kResult>;
  __shared__ RingBarriers<R::kStages> barriers;
  if (threadIdx.x == 0) barriers.Initialize(kReaders);
  __syncthreads();
  const SharedAddress memory = AlignedDynamicShared();
  const RingCursor ring(barriers, R::kStages, memory, R::kStageBytes);
  const int warp = WarpIndex();

  const auto load = [&] { LoadTiles<R>(product, ring); };
  LoadOrMultiply</*kLoaderRegisters=*/40>(warp, load, [&] {
    MultiplyTiles<kResult, R>(out, product, ring, warp,
                              memory + R::kRingBytes + warp * StagingBytes(kResult));
  });
}

template <ProductResult kResult>
cudaError_t LaunchForResult(const Queue& queue, const Product& product) {
  CUtensorMap out;
  if (const cudaError_t error = MakeResultMap(product, out)) return error;
  if (const cudaError_t error = LaunchRoundInputs(queue, product, kFp8TileRows)) return error;
  return Launch<WideFp8Product<kResult>>(queue, Ring<kResult>::Grid(queue, product, kThreads), out,
                                         product);
}

}  // namespace

cudaError_t LaunchWideFp8Product(const Queue& queue, const Product& product) {
  switch (product.shape.result) {
    case ProductResult::kParts:
      return LaunchForResult<ProductResult::kParts>(queue, product);
    case ProductResult::kSum:
      return LaunchForResult<ProductResult::kSum>(queue, product);
    case ProductResult::kGated:
      return LaunchForResult<ProductResult::kGated>(queue, product);
    case ProductResult::kFloat:
      break;
  }
  return cudaErrorNotSupported;
}

}  // namespace reprise::cuda
