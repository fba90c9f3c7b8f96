#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "kernels/cuda/ops/dense/product.h"

namespace reprise::cuda {

// One way to compute products of one shape.
struct ProductKernel {
  std::string name;
  // The shape's own result, or kParts in place of kSum.
  ProductResult result = ProductResult::kParts;
  std::function<Status(const Product&)> launch;
  int fp8_tile_rows = 0;       // Its Fp8TileRows, if its inputs are in FP8.
  bool may_round_out = false;  // It heeds Product::rounds_out, in tiles of `fp8_tile_rows`.
};

// The kernel whose bits all others must give.
ProductKernel DefiningKernel(const Queue& queue, const ProductShape& shape);

// Our other kernels that may be the fastest for `shape`.
std::vector<ProductKernel> HopperKernels(const Queue& queue, const ProductShape& shape);

}  // namespace reprise::cuda
