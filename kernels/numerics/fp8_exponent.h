// How the KV cache keeps a group of numbers in eight bits each.
#pragma once

#include "kernels/numerics/fp8.h"

namespace reprise {

// The power of two by which a group's FP8 codes are multiplied. Every product is exactly a bf16
// number, so attention over FP8 gives the same bits as over a bf16 cache of those products. Any
// byte is an exponent, and with any code it stands for a finite number.
struct Fp8Exponent {
  static constexpr int kBias = 120;
  static constexpr int kLowest = 20;  // Keeps the smallest code clear of bf16's subnormal numbers.
  static constexpr int kHighest = 127;

  uint8_t bits;

  // The lowest that brings `top`, the group's largest magnitude, within FP8's range.
  REPRISE_HOST_DEVICE static Fp8Exponent For(Bf16 top) {
    // kLargestFp8 is 1.75 * 2^8, and the addition carries for any greater fraction.
    const int wanted = (((top.bits & 0x7FFF) + 0x1F) >> 7) - 127 - 8 + kBias;
    const int raised = wanted < kLowest ? kLowest : wanted;
    return {static_cast<uint8_t>(raised > kHighest ? kHighest : raised)};
  }

  // `value` is finite. Past 57,344, which is the most that a code can stand for, it is clamped.
  REPRISE_HOST_DEVICE Fp8 Narrow(Bf16 value) const {
    const float scaled = ToFloat(value) * PowerOfTwo(kBias - bits);
    const float raised = scaled < -kLargestFp8 ? -kLargestFp8 : scaled;
    return ToFp8(raised > kLargestFp8 ? kLargestFp8 : raised);
  }

  REPRISE_HOST_DEVICE Bf16 Widen(Fp8 code) const {
    return ToBf16(Fp8ToFloat(code) * PowerOfTwo((bits & kHighest) - kBias));
  }

 private:
  REPRISE_HOST_DEVICE static float PowerOfTwo(int power) {
    return FloatFromBits(static_cast<uint32_t>(127 + power) << 23);
  }
};

}  // namespace reprise
