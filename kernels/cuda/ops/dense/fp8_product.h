// Products on Hopper's FP8 tensor cores, for weights with WeightSpec::fp8_inputs.
//
// The arithmetic: the tensor cores sum the codes' products over one block of 128 inputs, in four
// ascending steps from nothing. They keep too few bits to go further. Each output of each slice
// then has an fp32 accumulator, which starts at +0 and takes the blocks in ascending order as
// fma(block's sum, x's scale * the weight's scale, accumulator). Every tile gives those bits.
#pragma once

#include "kernels/cuda/ops/dense/product.h"

namespace reprise::cuda {

// The most rows in a tile, and the step in which tiles grow.
inline constexpr int kFp8TileRows = 128;
inline constexpr int kFp8RowStep = 16;

// The rounded x is [row tiles][blocks] of these: a tile's codes as a BoxTile, and then its scales.
constexpr int Fp8InputBlockBytes(int tile_rows) { return tile_rows * (kFp8Block + sizeof(float)); }

// Where one of them lies, if a row has `blocks`.
constexpr int64_t Fp8InputBlockAt(int tile_rows, int blocks, int64_t row_tile, int block) {
  return (row_tile * blocks + block) * Fp8InputBlockBytes(tile_rows);
}

// Where a code lies among rows of 128, as a BoxTile has them.
constexpr int SwizzledByte(int row, int column) {
  return row * kFp8Block + (column ^ row % 8 * 16);
}

// Where a row's scale lies among a tile's, so that a thread's 16-byte load brings four of its own.
constexpr int Fp8ScalePlace(int row) {
  return row / 16 * 16 + row % 8 / 2 * 4 + row % 16 / 8 * 2 + row % 2;
}

// For `rows` that fall into `groups` runs, each of which starts a tile.
constexpr int64_t Fp8InputBytes(int64_t rows, int groups, int inputs) {
  return (rows + int64_t{groups} * kFp8TileRows) * CeilDiv(inputs, kFp8Block) *
         Fp8InputBlockBytes(1);
}

// Rounds x into `fp8_x`, in tiles of `tile_rows`, unless it is there already.
cudaError_t LaunchRoundInputs(const Queue& queue, const Product& product, int tile_rows);

// How many outputs a block takes at a time.
enum class Fp8Tile {
  k64,
  k128,
  k256,  // Always with kFp8TileRows rows.
};

// The height of the tiles in which a product reads `fp8_x`.
int Fp8TileRows(const Product& product, Fp8Tile tile);

// Rounds x and multiplies it. For kParts and kGated, with routed tiles of up to kFp8TileRows rows.
cudaError_t LaunchFp8Product(const Queue& queue, const Product& product, Fp8Tile tile);

// The same for many rows that are not routed, and a weight with ProductShape::scales_by_tile. It
// takes kSum too, for which each multiprocessor needs kFp8SumBytes of Product::fp8_sums.
inline constexpr int kFp8SumBytes = kFp8TileRows * kWideOutputs * sizeof(Bf16);
cudaError_t LaunchWideFp8Product(const Queue& queue, const Product& product);

// Whether that kernel can heed Product::rounds_out: the result is whole blocks, and has room for
// whole tiles of them.
constexpr bool MayRoundOut(const ProductShape& shape) {
  const int64_t bytes = Fp8InputBlockAt(kFp8TileRows, shape.outputs / kWideOutputs,
                                        CeilDiv(shape.rows, kFp8TileRows), 0);
  return shape.result == ProductResult::kGated && shape.outputs % kWideOutputs == 0 &&
         bytes <= shape.result_bytes();
}

}  // namespace reprise::cuda
