// Products of a step's rows with a weight matrix.
//
// The arithmetic: each output of each slice has one fp32 accumulator, which starts at +0 and takes
// the terms in ascending steps of 16 on the tensor cores. LaunchSm80Product is the definition. The
// other kernels, and the cuBLASLt algorithms that ProductTuner admits, give the same bits faster.
//
// A product with FP8 inputs has an arithmetic of its own: see fp8_product.h.
#pragma once

#include <compare>
#include <cstdint>

#include "kernels/contract/weight.h"
#include "kernels/cuda/runtime/queue.h"

namespace reprise::cuda {

// Kernels walk the inputs in blocks of this many, so slices (but the last) end on multiples of it.
inline constexpr int kProductBlock = 64;

// A gated weight is stored as alternating runs of this many gate rows and up rows. A thread of any
// kernel then holds both factors of its outputs.
inline constexpr int kGateRun = 8;

enum class ProductResult {
  kParts,  // bf16 [slices][rows][outputs]
  kSum,    // bf16 [rows][outputs]: the parts, added as AddAndNormalize adds them
  kGated,  // bf16 [rows][outputs / 2]
  kFloat,  // fp32 [rows][outputs]
};

struct ProductShape {
  ProductResult result = ProductResult::kParts;
  int rows = 0;
  int outputs = 0;
  int inputs = 0;
  int slices = 1;
  int slice_ends[kMaxSlices] = {};
  WeightFormat format = WeightFormat::kBf16;
  int x_columns = inputs;
  // If not 0, each run of this many outputs is a head, whose inputs start `head_stride` columns of
  // x after those of the head before.
  int head_outputs = 0;
  int head_stride = 0;
  int experts = 1;  // Weights of this shape, one after another.
  Activation activation = Activation::kSilu;
  bool fp8_inputs = false;
  // With those: in each tile of the weight, all even runs of kGateRun rows have the same scales,
  // and so have all odd ones.
  bool scales_by_tile = false;
  // If it MayShareGpu: the next kernel starts no sooner than all earlier ones have ended, so it may
  // read x at once, and has room to run beside this one.
  bool shares_gpu = false;
  int int4_shift = 0;  // For kInt4: the base-2 logarithm of WeightSpec::int4_block.

  constexpr int SliceBegin(int slice) const { return slice == 0 ? 0 : slice_ends[slice - 1]; }
  constexpr int SliceBlocks(int slice) const {
    return CeilDiv(slice_ends[slice] - SliceBegin(slice), kProductBlock);
  }
  constexpr bool ordinary() const { return format == WeightFormat::kBf16 && head_outputs == 0; }
  constexpr bool MayShareGpu() const { return rows <= 128 && !fp8_inputs && result_bytes() > 0; }
  constexpr int FirstXColumn(int output) const {
    return head_outputs == 0 ? 0 : output / head_outputs * head_stride;
  }
  constexpr int result_columns() const {
    return result == ProductResult::kGated ? outputs / 2 : outputs;
  }
  constexpr int result_parts() const { return result == ProductResult::kParts ? slices : 1; }
  constexpr int64_t result_bytes() const {
    const int64_t element_bytes = result == ProductResult::kFloat ? sizeof(float) : sizeof(Bf16);
    return element_bytes * result_parts() * rows * result_columns();
  }

  friend auto operator<=>(const ProductShape&, const ProductShape&) = default;
};

// Rows of x that go through one expert's weight.
struct RowTile {
  int32_t first_row = 0;
  int32_t rows = 0;
  int32_t expert = 0;
};

// A list that an earlier kernel of the step has made.
struct ExpertTiles {
  const RowTile* tiles = nullptr;
  const int32_t* count = nullptr;
  int most = 0;               // A bound on the count.
  int tile_rows = 0;          // A bound on each tile's rows: 8, 16, 32, 64, 128 or kRoutedRows.
  uint32_t* drawn = nullptr;  // For TileDealer: 0 before and after each product.
  // The list was whole before the last kernel let this one start, so it may be read early. Only
  // LaunchNarrowProduct does so.
  bool settled = false;
};

struct Product {
  ProductShape shape;
  const Bf16* x = nullptr;       // [rows][x_columns]
  const void* weight = nullptr;  // As weight_layout.h says.
  void* out = nullptr;
  Bf16* scratch = nullptr;          // For kGated: room for [rows][outputs].
  std::byte* fp8_x = nullptr;       // For fp8_inputs: room for Fp8InputBytes.
  std::byte* fp8_sums = nullptr;    // For fp8_inputs: see kFp8SumBytes.
  bool x_is_rounded = false;        // `fp8_x` holds it already, in tiles of Fp8TileRows.
  ExpertTiles expert_tiles;         // If there are none, all rows go through the first weight.
  bool weight_is_new = false;       // The kernel before wrote it, so it may not be loaded early.
  const Bf16* gate_bias = nullptr;  // For a routed kGated product: Experts::gate_and_up_bias.
  bool adds_to_out = false;         // For kSum: out = bf16(out + the result).
  bool rounds_out = false;          // `out` is written as a later product's `fp8_x`.
  bool out_stays_in_l2 = false;     // A hint: see StoreVectorInL2.

  constexpr bool routed() const { return expert_tiles.tiles != nullptr; }
  constexpr bool may_load_early() const { return !routed() && !weight_is_new; }
  // The rows that a kernel's tile should hold, if it can take up to `most`.
  constexpr int TileRows(int most) const {
    return routed() ? expert_tiles.tile_rows : CeilDiv(shape.rows, CeilDiv(shape.rows, most));
  }
};

// Any format, and any result but kSum, on any GPU.
cudaError_t LaunchSm80Product(const Queue& queue, const Product& product);

// For few rows on Hopper: streams the weights once, at the speed of memory. Any format,
// and any result but kSum. A block has 1 or 2 warpgroups, each for 64 outputs. For kMxfp4 it has 3,
// with which gpt-oss's experts for one row fill the multiprocessors in whole rounds. For kNvfp4 in
// tiles of 8 rows it may have 4.
// The blocks of a `cluster` share each load of x. With more than one, the product must have at
// least kLeastClusterRows rows, not routed, and outputs and heads in whole multiples of the
// cluster's.
inline constexpr int kLeastClusterRows = 32;
inline constexpr int kMxfp4Warpgroups = 3;
cudaError_t LaunchNarrowProduct(const Queue& queue, const Product& product, int warpgroups,
                                int cluster);

// For many rows on Hopper, not routed. For kBf16, and any result but kFloat. With `paired`, two
// blocks share each load of weights.
inline constexpr int kWideOutputs = 256;
cudaError_t LaunchWideProduct(const Queue& queue, const Product& product, bool paired);

// For routed tiles of up to kRoutedRows rows on Hopper. Any format, and kGated or kParts.
inline constexpr int kRoutedRows = 288;
inline constexpr int kRoutedRowStep = 32;  // Rows are loaded and multiplied in multiples of this.
cudaError_t LaunchTallRoutedProduct(const Queue& queue, const Product& product);

// Writes the quantised weight of a product that is not routed as the kBf16 one with equal results.
cudaError_t LaunchWiden(const Queue& queue, const Product& product, Bf16* out);

// Finishes a kGated product whose interleaved factors are in its scratch.
cudaError_t LaunchGate(const Queue& queue, const Product& product);

}  // namespace reprise::cuda
