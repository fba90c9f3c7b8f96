// The shared arithmetic against the system's libm in float64.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "kernels/numerics/random_tensor.h"
#include "kernels/numerics/sampling.h"

namespace reprise {
namespace {

constexpr double kStatedError = 3e-7;

TEST(Numerics, Bf16RoundsToNearestEven) {
  for (uint32_t upper = 0; upper < 0x7F80; ++upper) {
    const auto rounded = [&](uint32_t lower) {
      return ToBf16(FloatFromBits(upper << 16 | lower)).bits;
    };
    ASSERT_EQ(rounded(0x7FFF), upper);
    ASSERT_EQ(rounded(0x8000), upper + upper % 2);
    ASSERT_EQ(rounded(0x8001), upper + 1);
  }
  EXPECT_EQ(ToFloat(ToBf16(-INFINITY)), -INFINITY);
  EXPECT_TRUE(std::isnan(ToFloat(ToBf16(FloatFromBits(0x7F800001)))));
  EXPECT_TRUE(std::isnan(ToFloat(ToBf16(FloatFromBits(0xFFFFFFFF)))));
}

TEST(Numerics, Fp8IsE4M3AndRoundsToNearestEven) {
  for (uint8_t code = 0; code < 0x7F; ++code) {
    const int exponent = code / 8;
    const float value =
        std::ldexp(code % 8 + (exponent > 0 ? 8.0F : 0.0F), std::max(exponent, 1) - 10);
    ASSERT_EQ(Fp8ToFloat({code}), value);
    ASSERT_EQ(Fp8ToFloat({static_cast<uint8_t>(code | 0x80)}), -value);
    ASSERT_EQ(ToFp8(-value).bits, code | 0x80);
    if (code == 0) continue;
    const float middle = (value + Fp8ToFloat({static_cast<uint8_t>(code - 1)})) / 2;
    ASSERT_EQ(ToFp8(std::nextafter(middle, 0.0F)).bits, code - 1);
    ASSERT_EQ(ToFp8(middle).bits, code - code % 2);
    ASSERT_EQ(ToFp8(std::nextafter(middle, value)).bits, code);
  }
  EXPECT_EQ(Fp8ToFloat({0x7E}), 448);
  EXPECT_TRUE(IsFp8NaN({0x7F}) && IsFp8NaN({0xFF}));
}

TEST(Numerics, Fp4IsE2M1) {
  for (uint32_t code = 0; const float value : {0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F}) {
    EXPECT_EQ(Fp4ToFloat(code), value);
    EXPECT_EQ(Fp4ToFloat(code | 8), -value);
    EXPECT_EQ(ToFp4(value + 0.24F), code);
    EXPECT_EQ(ToFp4(-value - 0.24F), code++ | 8);
  }
}

TEST(Numerics, Exp2IsWithinItsStatedError) {
  double worst = 0;
  for (int i = -1'260'000; i <= 1'270'000; i += 3) {
    const float x = static_cast<float>(i) / 10'000;
    worst = std::max(worst, std::abs(Exp2(x) / std::exp2(double{x}) - 1));
  }
  EXPECT_LT(worst, kStatedError);
  EXPECT_EQ(Exp2(0), 1);
  EXPECT_EQ(Exp2(-126.001F), 0);
  EXPECT_EQ(Exp2(-INFINITY), 0);
  EXPECT_EQ(Exp2(NAN), 0);
  EXPECT_EQ(Exp2(INFINITY), 0x1p127F);
}

TEST(Numerics, LnIsWithinItsStatedError) {
  double worst = 0;
  const auto sweep = [&](float from, float to, uint32_t stride) {
    for (uint32_t bits = BitsOf(from); bits < BitsOf(to); bits += stride) {
      const float x = FloatFromBits(bits);
      if (x != 1) worst = std::max(worst, std::abs(Ln(x) / std::log(double{x}) - 1));
    }
  };
  sweep(0x1p-126F, INFINITY, 9973);
  sweep(0.5F, 2, 37);
  EXPECT_LT(worst, kStatedError);
  EXPECT_EQ(Ln(1), 0);
}

TEST(Numerics, GumbelNoiseIsAccurateAndBounded) {
  for (int i = 0; i < 100'000; ++i) {
    const uint64_t bits = RandomBits(1, i) >> (i % 48);
    const double v = static_cast<double>((bits >> 23) | 1) * 0x1p-41;
    // Near 1, floats are too sparse to hold v.
    if (v < 0.99) {
      ASSERT_NEAR(GumbelOfBits(bits), -std::log(-std::log1p(-v)), 1e-5) << bits;
    }
  }
  EXPECT_LT(GumbelOfBits(0), kMostGumbelNoise);
  EXPECT_GT(GumbelOfBits(UINT64_MAX), kLeastGumbelNoise);
}

TEST(Numerics, RandomTensorsHaveTheirDeviationAndWindowsAgree) {
  constexpr int kSide = 300;
  const RandomTensor whole{.key = 3, .deviation = 0.5F, .row_stride = kSide};
  double sum = 0;
  double squares = 0;
  for (int i = 0; i < kSide * kSide; ++i) {
    const double value = ToFloat(whole.At(i / kSide, i % kSide));
    sum += value;
    squares += value * value;
  }
  EXPECT_NEAR(sum / (kSide * kSide), 0, 0.01);
  EXPECT_NEAR(std::sqrt(squares / (kSide * kSide)), 0.5, 0.01);
  RandomTensor window = whole;
  window.first_index = 7 * kSide + 11;
  EXPECT_EQ(window.At(2, 3), whole.At(9, 14));
}

}  // namespace
}  // namespace reprise
