// The definition of a product. A block takes 64 outputs of one slice for a tile of rows.
#include "kernels/cuda/product/product.h"
#include "kernels/cuda/product/transposed_result.cuh"

namespace reprise::cuda {
namespace {

using Tile = SwizzledTile<kProductBlock>;
constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kTileOutputs = 16 * kWarps;
constexpr int kStages = 4;

constexpr int StageBytes(int tile_rows) { return (kTileOutputs + tile_rows) * Tile::kRowBytes; }

// Starts copying one block of columns of `kRows` rows of `matrix`, with zeros past its edges.
template <int kRows>
__device__ void CopyTile(const Bf16* matrix, int rows, int columns, int first_row, int first_column,
                         Tile tile) {
#pragma unroll
  for (int i = 0; i < kRows * Tile::kVectors / kThreads; ++i) {
    const int row = (i * kThreads + threadIdx.x) / Tile::kVectors;
    const int vector = threadIdx.x % Tile::kVectors;
    const int column = first_column + vector * kVectorElements;
    const bool present = first_row + row < rows && column < columns;
    CopyVectorAsync(present ? matrix + int64_t{first_row + row} * columns + column : matrix,
                    present, tile.At(row, vector));
  }
}

template <int kTileRows>
__global__ void __launch_bounds__(kThreads) Sm80Product(const __grid_constant__ Product product) {
  extern __shared__ uint4 dynamic_shared[];
  const ProductShape& shape = product.shape;
  const int first_row = blockIdx.x * kTileRows;
  const int first_output = blockIdx.y * kTileOutputs;
  const int slice = blockIdx.z;
  const int blocks = shape.SliceBlocks(slice);
  const int warp_output = WarpIndex() * 16;

  const auto weight_tile = [&](int block) {
    return Tile{AddressOf(dynamic_shared) + block % kStages * StageBytes(kTileRows)};
  };
  const auto x_tile = [&](int block) { return Tile{weight_tile(block).At(kTileOutputs, 0)}; };
  const auto start_copy = [&](int block) {
    if (block < blocks) {
      const int column = shape.SliceBegin(slice) + block * kProductBlock;
      CopyTile<kTileOutputs>(product.weight, shape.outputs, shape.inputs, first_output, column,
                             weight_tile(block));
      CopyTile<kTileRows>(product.x, shape.rows, shape.inputs, first_row, column, x_tile(block));
    }
    EndCopyGroup();
  };

  AwaitEarlierKernels();
  for (int block = 0; block < kStages - 1; ++block) start_copy(block);
  float sums[kTileRows / 2] = {};
  for (int block = 0; block < blocks; ++block) {
    AwaitCopyGroups<kStages - 2>();
    __syncthreads();
    start_copy(block + kStages - 1);
#pragma unroll
    for (int step = 0; step < kProductBlock / 16; ++step) {
      const Fragments weights = LoadLeft(weight_tile(block), warp_output, step);
#pragma unroll
      for (int row = 0; row < kTileRows; row += 16) {
        MultiplyAdd(weights, LoadRightRows(x_tile(block), row, step), sums + row / 2);
      }
    }
  }
  AllowNextKernel();
  StoreTransposedResult(sums, product, slice, first_output + warp_output, first_row);
}

template <int kTileRows>
cudaError_t LaunchTiled(const Queue& queue, const Product& product) {
  const ProductShape& shape = product.shape;
  const dim3 grid(CeilDiv(shape.rows, kTileRows), CeilDiv(shape.outputs, kTileOutputs),
                  shape.slices);
  return Launch<Sm80Product<kTileRows>>(queue, {grid, kThreads, kStages * StageBytes(kTileRows)},
                                        product);
}

__global__ void Gate(const Bf16* factors, Bf16* out, int64_t vectors) {
  static_assert(kGateRun == kVectorElements);
  AllowNextKernel();
  AwaitEarlierKernels();
  const int64_t index = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (index >= vectors) return;
  Bf16Vector gate = LoadVector(factors + 2 * index * kGateRun);
  const Bf16Vector up = LoadVector(factors + (2 * index + 1) * kGateRun);
#pragma unroll
  for (int i = 0; i < kVectorElements / 2; ++i) gate.pairs[i] = Gated(gate.pairs[i], up.pairs[i]);
  StoreVector(gate, out + index * kGateRun);
}

}  // namespace

cudaError_t LaunchSm80Product(const Queue& queue, const Product& product) {
  if (product.shape.rows <= 16) return LaunchTiled<16>(queue, product);
  if (product.shape.rows <= 32) return LaunchTiled<32>(queue, product);
  if (product.shape.rows <= 64) return LaunchTiled<64>(queue, product);
  return LaunchTiled<128>(queue, product);
}

cudaError_t LaunchGate(const Queue& queue, const Product& product) {
  constexpr int kGateThreads = 256;
  const int64_t vectors = int64_t{product.shape.rows} * product.shape.result_columns() / kGateRun;
  const dim3 grid((vectors + kGateThreads - 1) / kGateThreads);
  return Launch<Gate>(queue, {grid, kGateThreads}, product.scratch, static_cast<Bf16*>(product.out),
                      vectors);
}

}  // namespace reprise::cuda
