// Reading a cache that is in FP8, with the results of Fp8Exponent::Widen.
//
// A code's bits, placed in a bf16 number, read 2^120 times too small. That is the exponent's bias,
// so one exact product both corrects it and applies the exponent.
#pragma once

#include "kernels/cuda/device/sm80.cuh"
#include "kernels/numerics/fp8_exponent.h"

namespace reprise::cuda {

static_assert(Fp8Exponent::kBias == 120 && Fp8Exponent::kHighest == 0x7F);

// The factors for a pair of codes whose exponents are bytes 0 and 2 of `exponents`.
__device__ inline Bf16Pair TwoFactors(uint32_t exponents) {
  return (exponents & 0x007F007FU) * 0x80U + 0x3F803F80U;
}
// The same for a pair with one exponent.
__device__ inline Bf16Pair SameFactors(uint32_t exponent) {
  return (exponent & 0x7FU) * 0x00800080U + 0x3F803F80U;
}

// Names two bytes of a word for WidenCodes.
constexpr uint32_t TwoCodes(int low, int high) {
  constexpr int kSignOf = 8;  // In prmt's selector.
  return low | (low + kSignOf) << 4 | high << 8 | (high + kSignOf) << 12;
}
inline constexpr uint32_t kEvenCodes = TwoCodes(0, 2);
inline constexpr uint32_t kOddCodes = TwoCodes(1, 3);

__device__ inline Bf16Pair WidenCodes(uint32_t codes, uint32_t which, Bf16Pair factors) {
  uint32_t extended;
  asm("prmt.b32 %0, %1, 0, %2;" : "=r"(extended) : "r"(codes), "r"(which));
  Bf16Pair pair;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;"
      : "=r"(pair)
      : "r"(extended << 4 & 0x87F087F0U), "r"(factors), "r"(0x80008000U));
  return pair;
}

// The same of four words.
__device__ inline uint4 WidenCodes(uint4 codes, uint32_t which, Bf16Pair factors) {
  return {WidenCodes(codes.x, which, factors), WidenCodes(codes.y, which, factors),
          WidenCodes(codes.z, which, factors), WidenCodes(codes.w, which, factors)};
}

__device__ inline Bf16Pair WidenEven(uint32_t codes, Bf16Pair factors) {
  return WidenCodes(codes, kEvenCodes, factors);
}
__device__ inline Bf16Pair WidenOdd(uint32_t codes, Bf16Pair factors) {
  return WidenCodes(codes, kOddCodes, factors);
}

// The bits of the greater magnitude.
__device__ inline uint32_t TopOf(Bf16Pair pair) {
  return max(pair & 0x7FFFU, pair >> 16 & 0x7FFFU);
}

// Two codes, in the low half.
__device__ inline uint32_t NarrowPair(Bf16Pair pair, Fp8Exponent exponent) {
  return exponent.Narrow({static_cast<uint16_t>(pair)}).bits |
         uint32_t{exponent.Narrow({static_cast<uint16_t>(pair >> 16)}).bits} << 8;
}

}  // namespace reprise::cuda
