// Rounds a product's inputs to FP8. Sixteen lanes take one block of one row.
#include <cuda_fp8.h>

#include "kernels/cuda/device/math.cuh"
#include "kernels/cuda/ops/dense/fp8_product.h"
#include "kernels/cuda/ops/dense/tiles.cuh"

namespace reprise::cuda {
namespace {

constexpr int kLanes = kFp8Block / kVectorElements;
constexpr int kThreads = kFp8RowStep * kLanes;
constexpr int kBlocksAtOnce = 4;  // Loaded together, to pay memory's latency once.

__device__ uint32_t FourCodes(const Bf16Vector& x, int first, float to_code) {
  const auto two = [&](int i) -> uint32_t {
    return __nv_cvt_float2_to_fp8x2({x[i] * to_code, x[i + 1] * to_code}, __NV_SATFINITE,
                                    __NV_E4M3);
  };
  return two(first) | two(first + 2) << 16;
}

// The grid is [row tiles][runs of blocks][steps of rows].
__global__ void __launch_bounds__(kThreads)
    RoundInputs(const __grid_constant__ Product product, int tile_rows) {
  AllowNextKernel();
  AwaitEarlierKernels();
  const ProductShape& shape = product.shape;
  if (blockIdx.x >= RowTileCount(product, tile_rows)) return;
  const RowTile tile = RowTileAt(product, tile_rows, blockIdx.x);
  if (blockIdx.z * kFp8RowStep >= tile.rows) return;
  const int row = blockIdx.z * kFp8RowStep + threadIdx.x / kLanes;
  const int lane = threadIdx.x % kLanes;
  const int first_block = blockIdx.y * kBlocksAtOnce;
  const int blocks = CeilDiv(shape.inputs, kFp8Block);

  Bf16Vector x[kBlocksAtOnce] = {};
#pragma unroll
  for (int i = 0; i < kBlocksAtOnce; ++i) {
    const int column = (first_block + i) * kFp8Block + lane * kVectorElements;
    if (row < tile.rows && column < shape.inputs) {
      x[i] = LoadVector(product.x + int64_t{tile.first_row + row} * shape.x_columns + column);
    }
  }
#pragma unroll
  for (int i = 0; i < kBlocksAtOnce; ++i) {
    float top = 0;
#pragma unroll
    for (int e = 0; e < kVectorElements; ++e) top = fmaxf(top, fabsf(x[i][e]));
    const Fp8Scaling scaling = Fp8Scaling::Of(ReduceLanes<kLanes>(top, Greater{}));
    if (first_block + i >= blocks) continue;
    std::byte* block = product.fp8_x + (int64_t{blockIdx.x} * blocks + first_block + i) *
                                           Fp8InputBlockBytes(tile_rows);
    *reinterpret_cast<uint2*>(block + SwizzledByte(row, lane * kVectorElements)) = {
        FourCodes(x[i], 0, scaling.to_code), FourCodes(x[i], 4, scaling.to_code)};
    if (lane == 0) {
      reinterpret_cast<float*>(block + tile_rows * kFp8Block)[Fp8ScalePlace(row)] = scaling.scale;
    }
  }
}

}  // namespace

cudaError_t LaunchRoundInputs(const Queue& queue, const Product& product, int tile_rows) {
  if (product.shape.inputs == 0) return cudaSuccess;
  const dim3 grid(MostRowTiles(product, tile_rows),
                  CeilDiv(product.shape.inputs, kBlocksAtOnce * kFp8Block),
                  tile_rows / kFp8RowStep);
  return Launch<RoundInputs>(queue, {grid, kThreads}, product, tile_rows);
}

}  // namespace reprise::cuda
