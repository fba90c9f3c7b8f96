// Exponential and logarithm that owe nothing to the system's libm. Each is within 3e-7, relative.
#pragma once

#include <cmath>

#include "kernels/numerics/portable.h"

namespace reprise {

inline constexpr float kLog2OfE = 1.44269504F;
inline constexpr float kLnOf2 = 0.693147181F;

// 2^x. It is 0 below -126 (and for NaN), so never subnormal, and stops growing at x = 127.
REPRISE_HOST_DEVICE inline float Exp2(float x) {
  if (!(x >= -126.0F)) return 0.0F;
  if (x > 127.0F) x = 127.0F;
  constexpr float kRoundToInteger = 12582912.0F;  // 1.5 * 2^23
  const float whole = (x + kRoundToInteger) - kRoundToInteger;
  const float f = x - whole;
  // The Taylor series of 2^f on [-1/2, 1/2].
  float series = 1.54035304e-4F;
  series = fmaf(series, f, 1.33335581e-3F);
  series = fmaf(series, f, 9.61812911e-3F);
  series = fmaf(series, f, 5.55041087e-2F);
  series = fmaf(series, f, 2.40226507e-1F);
  series = fmaf(series, f, kLnOf2);
  series = fmaf(series, f, 1.0F);
  return series * FloatFromBits(static_cast<uint32_t>(static_cast<int>(whole) + 127) << 23);
}

// The natural logarithm of a positive, normal, finite number.
REPRISE_HOST_DEVICE inline float Ln(float x) {
  // x = 2^exponent * m, with m in [sqrt(1/2), sqrt(2)).
  constexpr uint32_t kSqrtHalf = 0x3F3504F3U;
  const int exponent = static_cast<int32_t>(BitsOf(x) - kSqrtHalf) >> 23;
  const float m = FloatFromBits(BitsOf(x) - (static_cast<uint32_t>(exponent) << 23));
  // ln m = 2 atanh(s).
  const float s = (m - 1.0F) / (m + 1.0F);
  const float s2 = s * s;
  float series = 2.0F / 9;
  series = fmaf(series, s2, 2.0F / 7);
  series = fmaf(series, s2, 2.0F / 5);
  series = fmaf(series, s2, 2.0F / 3);
  series = fmaf(series, s2, 2.0F);
  return fmaf(static_cast<float>(exponent), kLnOf2, series * s);
}

}  // namespace reprise
