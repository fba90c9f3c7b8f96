// Making the operands of products on the device, and comparing their results there.
#pragma once

#include "kernels/cuda/ops/dense/weight_layout.h"
#include "kernels/numerics/random_tensor.h"

namespace reprise::cuda {

// Rows of a weight, numbered as in its WeightSpec.
struct WeightRows {
  void* weight = nullptr;
  WeightLayout layout;
  int first_row = 0;
  int rows = 0;
};

cudaError_t LaunchRandomize(const Queue& queue, const WeightRows& target,
                            const RandomTensor& source);

// Rows as Weight's Write methods take them, in device memory.
struct StoredRows {
  const void* codes = nullptr;
  const void* scales = nullptr;
  const uint8_t* zeros = nullptr;
  int scales_per_row = 0;
  float tensor_scale = 1;
};
cudaError_t LaunchPack(const Queue& queue, const WeightRows& target, const StoredRows& source);

// Overwrites the second half of every slice of each row with the first half, reversed, and negated
// if `negate`. The product of a matrix of each kind is zero in exact arithmetic. What a kernel
// returns instead is its rounding errors alone, which any change in the order of a sum alters.
cudaError_t LaunchMirrorSlices(const Queue& queue, const ProductShape& shape, Bf16* matrix,
                               int rows, bool negate);

// Adds a hash of every bit of the product's result to `hash`. With `add_parts`, a kParts result is
// first added up as kSum would be.
cudaError_t LaunchHashResult(const Queue& queue, const Product& product, bool add_parts,
                             uint64_t* hash);

}  // namespace reprise::cuda
