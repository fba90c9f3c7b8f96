#pragma once

#include "kernels/numerics/portable.h"

namespace reprise {

// The upper half of a float. Equality compares bits.
struct Bf16 {
  uint16_t bits;

  friend bool operator==(Bf16, Bf16) = default;
};

REPRISE_HOST_DEVICE inline float ToFloat(Bf16 value) {
  return FloatFromBits(uint32_t{value.bits} << 16);
}

// Rounds to nearest, ties to even.
REPRISE_HOST_DEVICE inline Bf16 ToBf16(float value) {
  const uint32_t bits = BitsOf(value);
  if ((bits & 0x7FFFFFFFU) > 0x7F800000U) return {0x7FFF};
  return {static_cast<uint16_t>((bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16)};
}

// What the KV cache stores for `value`: NaN becomes 0, and an infinity the largest finite number.
// Attention weights the rows past a query's position by zero, and only a finite number times zero
// is zero. So no row, whether later in the step or left by another request, can reach a query that
// must not see it.
REPRISE_HOST_DEVICE inline Bf16 FiniteOrClamped(Bf16 value) {
  const uint32_t magnitude = value.bits & 0x7FFFU;
  if (magnitude < 0x7F80U) return value;
  return {static_cast<uint16_t>(magnitude == 0x7F80U ? value.bits - 1 : 0)};
}

}  // namespace reprise
