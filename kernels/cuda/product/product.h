// Products of a step's rows with a weight matrix.
//
// The arithmetic: each output of each slice has one fp32 accumulator, which starts at +0 and takes
// the terms in ascending steps of 16 on the tensor cores. LaunchSm80Product is the definition. The
// other kernels, and the cuBLASLt algorithms that ProductTuner admits, give the same bits faster.
#pragma once

#include <compare>
#include <cstdint>

#include "kernels/cuda/queue.h"
#include "kernels/numerics/bf16.h"

namespace reprise::cuda {

// Kernels walk the inputs in blocks of this many, so slices (but the last) end on multiples of it.
inline constexpr int kProductBlock = 64;
inline constexpr int kMaxSlices = 16;

// A gated weight is stored as alternating runs of this many gate rows and up rows. A thread of any
// kernel then holds both factors of its outputs.
inline constexpr int kGateRun = 8;

constexpr int InterleavedGateRow(int row, int outputs) {
  const int in_half = row % (outputs / 2);
  return in_half / kGateRun * 2 * kGateRun + row / (outputs / 2) * kGateRun + in_half % kGateRun;
}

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

  constexpr int SliceBegin(int slice) const { return slice == 0 ? 0 : slice_ends[slice - 1]; }
  constexpr int SliceBlocks(int slice) const {
    return CeilDiv(slice_ends[slice] - SliceBegin(slice), kProductBlock);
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

struct Product {
  ProductShape shape;
  const Bf16* x = nullptr;       // [rows][inputs]
  const Bf16* weight = nullptr;  // [outputs][inputs]
  void* out = nullptr;
  Bf16* scratch = nullptr;  // For kGated: room for [rows][outputs].
};

// Any result but kSum, on any GPU.
cudaError_t LaunchSm80Product(const Queue& queue, const Product& product);

// For few rows on Hopper: streams the weights once, at the speed of memory. Any result but kSum.
// A block has 1 or 2 warpgroups, each for 64 outputs.
cudaError_t LaunchNarrowProduct(const Queue& queue, const Product& product, int warpgroups);

// For many rows on Hopper: tiles of 128 rows by 256 outputs. Any result but kFloat. With `paired`,
// two blocks share each load of weights.
cudaError_t LaunchWideProduct(const Queue& queue, const Product& product, bool paired);

// Finishes a kGated product whose interleaved factors are in its scratch.
cudaError_t LaunchGate(const Queue& queue, const Product& product);

}  // namespace reprise::cuda
