// Four-bit weights whose scales are powers of two. As with FP8, they are widened by one rule, and
// the product is the bf16 one.
#pragma once

#include "kernels/numerics/nvfp4.h"

namespace reprise {

// E8M0: the exponent of a float. Like a float's, 0 makes a zero, where the format has 2^-127.
struct PowerOfTwo {
  uint8_t bits;
};

// This many consecutive inputs of a weight's row share a scale.
inline constexpr int kMxfp4Block = 32;

REPRISE_HOST_DEVICE inline float PowerToFloat(PowerOfTwo scale) {
  return FloatFromBits(uint32_t{scale.bits} << 23);
}

// Reads the low four bits of `code`. Nothing is lost to rounding.
REPRISE_HOST_DEVICE inline Bf16 WidenMxfp4(uint32_t code, PowerOfTwo scale) {
  return ToBf16(Fp4ToFloat(code) * PowerToFloat(scale));
}

}  // namespace reprise
