// Four-bit weights. As with FP8, they are widened by one rule, and the product is the bf16 one.
#pragma once

#include "kernels/numerics/fp8.h"

namespace reprise {

// Two E2M1 numbers, the earlier in the low half: a sign, two bits of exponent and one of fraction.
struct Fp4Pair {
  uint8_t bits;
};

// This many consecutive inputs of a weight's row share an FP8 scale. A whole tensor shares another.
inline constexpr int kNvfp4Block = 16;

// 0, 0.5, 1, 1.5, 2, 3, 4 or 6, with a sign. Reads the low four bits of `code`.
REPRISE_HOST_DEVICE inline float Fp4ToFloat(uint32_t code) {
  const uint32_t size = code & 7U;
  const float magnitude =
      size < 2 ? 0.5F * static_cast<float>(size) : FloatFromBits((size << 22) + (126U << 23));
  return (code & 8U) != 0 ? -magnitude : magnitude;
}

// Rounds to nearest, ties towards zero.
REPRISE_HOST_DEVICE inline uint32_t ToFp4(float value) {
  const float magnitude = value < 0 ? -value : value;
  uint32_t size = 0;
  for (uint32_t i = 0; i < 7; ++i)
    size += 2 * magnitude > Fp4ToFloat(i) + Fp4ToFloat(i + 1) ? 1 : 0;
  return value < 0 ? size | 8U : size;
}

REPRISE_HOST_DEVICE inline Bf16 WidenNvfp4(uint32_t code, Fp8 block_scale, float tensor_scale) {
  return ToBf16(Fp4ToFloat(code) * (Fp8ToFloat(block_scale) * tensor_scale));
}

}  // namespace reprise
