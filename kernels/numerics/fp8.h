// Eight-bit numbers. Weights are widened by the one rule here, and the product is then the bf16
// one: an FP8 model gives the same bits as the bf16 model that holds its widened weights. With
// WeightSpec::fp8_inputs, the other operand is rounded to FP8 too.
#pragma once

#include "kernels/numerics/bf16.h"

namespace reprise {

// E4M3: a sign, four bits of exponent biased by 7, and three of fraction. There are no infinities.
struct Fp8 {
  uint8_t bits;
};

// This many consecutive inputs of a weight's row share a scale.
inline constexpr int kFp8Block = 128;
// No scale's magnitude reaches this, so a backend may fold a power of two into one.
inline constexpr float kFp8ScaleLimit = 0x1p64F;

REPRISE_HOST_DEVICE inline bool IsFp8NaN(Fp8 value) { return (value.bits & 0x7F) == 0x7F; }

// Not for NaN.
REPRISE_HOST_DEVICE inline float Fp8ToFloat(Fp8 value) {
  const uint32_t code = value.bits & 0x7FU;
  const float magnitude =
      code < 8 ? static_cast<float>(code) * 0x1p-9F : FloatFromBits((code << 20) + (120U << 23));
  return (value.bits & 0x80) != 0 ? -magnitude : magnitude;
}

// Rounds to nearest, ties to even. The magnitude is at most 448, the largest that there is.
REPRISE_HOST_DEVICE inline Fp8 ToFp8(float value) {
  const uint32_t sign = BitsOf(value) >> 31 << 7;
  const uint32_t bits = BitsOf(value) & 0x7FFFFFFFU;
  // Floats near 2^14 are as far apart as subnormal FP8 numbers.
  const uint32_t code = FloatFromBits(bits) < 0x1p-6F
                            ? BitsOf(FloatFromBits(bits) + 0x1p14F) & 0xFU
                            : (bits - (120U << 23) + 0x7FFFFU + ((bits >> 20) & 1U)) >> 20;
  return {static_cast<uint8_t>(sign | code)};
}

REPRISE_HOST_DEVICE inline Bf16 WidenFp8(Fp8 value, float scale) {
  return ToBf16(Fp8ToFloat(value) * scale);
}

inline constexpr float kLargestFp8 = 448;

// How a block of activations whose largest magnitude is `top` becomes FP8: x stands for
// ToFp8(x * to_code) * scale. The product may pass kLargestFp8 by a rounding error, which ToFp8
// rounds away.
struct Fp8Scaling {
  float to_code;
  float scale;

  REPRISE_HOST_DEVICE static Fp8Scaling Of(float top) {
    const float range = top > 1 / kFp8ScaleLimit ? top : 1 / kFp8ScaleLimit;
    return {kLargestFp8 / range, range * (1 / kLargestFp8)};
  }
};

}  // namespace reprise
