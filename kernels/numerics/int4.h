// Four-bit integer weights. As with FP8, they are widened by one rule, and the product is the bf16
// one.
#pragma once

#include "kernels/numerics/bf16.h"

namespace reprise {

// Two codes from 0 to 15, the earlier in the low half.
struct Int4Pair {
  uint8_t bits;
};

// A power of two between these says how many consecutive inputs of a weight's row share a scale,
// and the code that stands for zero.
inline constexpr int kLeastInt4Block = 16;
inline constexpr int kMostInt4Block = 128;
// The zero of a symmetric format.
inline constexpr uint8_t kInt4Middle = 8;

// Reads the low four bits of `code`.
REPRISE_HOST_DEVICE inline Bf16 WidenInt4(uint32_t code, uint8_t zero, float scale) {
  return ToBf16(static_cast<float>(static_cast<int>(code & 15U) - zero) * scale);
}

}  // namespace reprise
