#pragma once

#include "kernels/cuda/device/sm80.cuh"
#include "kernels/cuda/ops/dense/tiles.cuh"

namespace reprise::cuda {

// What Product::gate_bias has for the gate of this thread's two outputs, and for their "up".
// Without one it is -0, which changes no sum.
__device__ inline float2 GateBias(const Product& product, int expert, int first_output) {
  if (product.gate_bias == nullptr) return {-0.0F, -0.0F};
  const int outputs = product.shape.outputs;
  const Bf16* gate = product.gate_bias + expert * outputs + first_output / 2 + LaneIndex() / 4;
  return {ToFloat(gate[0]), ToFloat(gate[outputs / 2])};
}

// Stores a warp's sums for 16 outputs by 2 * kCount rows, from a kernel whose left operand is the
// weight. That side of a tensor-core product is the long one, so few rows waste little.
template <int kCount>
__device__ void StoreTransposedResult(const float (&sums)[kCount], const Product& product,
                                      const TilePlace& place, int warp) {
  const int first_output = place.first_output + 16 * warp;
  const int first_row = place.rows.first_row;
  const int end_row = first_row + place.rows.rows;
  const ProductShape& shape = product.shape;
  const int g = LaneIndex() / 4;
  const int t = LaneIndex() % 4;
  if (first_output >= shape.outputs) return;

  if (shape.result == ProductResult::kFloat) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int output = first_output + g + i / 2 % 2 * 8;
      const int row = first_row + i / 4 * 8 + 2 * t + i % 2;
      if (row < end_row && output < shape.outputs) {
        static_cast<float*>(product.out)[int64_t{row} * shape.outputs + output] = sums[i];
      }
    }
    return;
  }

  const bool gated = shape.result == ProductResult::kGated;
  const int row_pairs = shape.result_columns() / 2;
  Bf16Pair* out = static_cast<Bf16Pair*>(product.out) +
                  (int64_t{place.slice} * shape.rows + first_row + g) * row_pairs +
                  (gated ? first_output / 2 : first_output) / 2 + t;
  const float2 bias = GateBias(product, place.rows.expert, first_output);
#pragma unroll
  for (int j = 0; j < kCount / 4; ++j, out += 8 * row_pairs) {
    const float* four = sums + 4 * j;
    const Bf16Pair first = Transposed(RoundToPair(four[0] + bias.x, four[1] + bias.x));
    const Bf16Pair second = Transposed(RoundToPair(four[2] + bias.y, four[3] + bias.y));
    if (first_row + 8 * j + g >= end_row) continue;
    if (gated) {
      out[0] = Gated(first, second, shape.activation);
    } else {
      out[0] = first;
      if (first_output + 8 < shape.outputs) out[4] = second;
    }
  }
}

}  // namespace reprise::cuda
