// Rounds a product's inputs to FP8. Sixteen lanes take one block of one row.
#include "kernels/cuda/ops/dense/fp8_rounding.cuh"
#include "kernels/cuda/ops/dense/tiles.cuh"

namespace reprise::cuda {
namespace {

constexpr int kThreads = kFp8RowStep * kFp8BlockLanes;
constexpr int kBlocksAtOnce = 4;  // Loaded together, to pay memory's latency once.

// The grid is [row tiles][runs of blocks][steps of rows].
__global__ void __launch_bounds__(kThreads)
    RoundInputs(const __grid_constant__ Product product, int tile_rows) {
  AllowNextKernel();
  AwaitEarlierKernels();
  const ProductShape& shape = product.shape;
  if (blockIdx.x >= RowTileCount(product, tile_rows)) return;
  const RowTile tile = RowTileAt(product, tile_rows, blockIdx.x);
  if (blockIdx.z * kFp8RowStep >= tile.rows) return;
  const int row = blockIdx.z * kFp8RowStep + threadIdx.x / kFp8BlockLanes;
  const int lane = threadIdx.x % kFp8BlockLanes;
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
    const RoundedVector rounded(x[i]);
    if (first_block + i >= blocks) continue;
    rounded.Store(product.fp8_x + Fp8InputBlockAt(tile_rows, blocks, blockIdx.x, first_block + i),
                  tile_rows, row);
  }
}

}  // namespace

cudaError_t LaunchRoundInputs(const Queue& queue, const Product& product, int tile_rows) {
  if (product.shape.inputs == 0 || product.x_is_rounded) return cudaSuccess;
  const dim3 grid(MostRowTiles(product, tile_rows),
                  CeilDiv(product.shape.inputs, kBlocksAtOnce * kFp8Block),
                  tile_rows / kFp8RowStep);
  return Launch<RoundInputs>(queue, {grid, kThreads}, product, tile_rows);
}

}  // namespace reprise::cuda
