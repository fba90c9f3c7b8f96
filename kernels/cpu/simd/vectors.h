// Loads, stores and the functions of kernels/numerics, a vector at a time.
#pragma once

#include "kernels/cpu/routines.h"

namespace reprise::cpu::REPRISE_CPU_TARGET {

// Subtracting zero keeps every value, -0 included, and compiles to a broadcast.
inline Floats Splat(float value) { return value - Floats{}; }

// The ends of rows that are no whole number of vectors, kept out of the loops.
template <typename T>
[[gnu::noinline]] std::array<T, kLanes> Padded(const T* from, int count) {
  std::array<T, kLanes> padded{};
  std::copy_n(from, count, padded.begin());
  return padded;
}

// A `count` below kLanes moves only that many elements; the other lanes load as zeros.
[[gnu::always_inline]] inline Floats Load(const float* from, int count = kLanes) {
  Floats values;
  if (count >= kLanes) [[likely]] {
    std::memcpy(&values, from, sizeof values);
  } else {
    std::memcpy(&values, Padded(from, count).data(), sizeof values);
  }
  return values;
}

[[gnu::always_inline]] inline Floats Load(const Bf16* from, int count = kLanes) {
  if (count >= kLanes) [[likely]] {
    return Floats(LoadHalves(from) << 16);
  }
  return Floats(LoadHalves(Padded(from, count).data()) << 16);
}

[[gnu::always_inline]] inline void Store(Floats values, float* to, int count = kLanes) {
  if (count >= kLanes) [[likely]] {
    std::memcpy(to, &values, sizeof values);
    return;
  }
  std::array<float, kLanes> padded;
  std::memcpy(padded.data(), &values, sizeof values);
  std::copy_n(padded.begin(), count, to);
}

// ToBf16, for values that are not NaN.
inline Floats RoundedNumbers(Floats values) {
  const auto bits = Words(values);
  return Floats((bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000);
}

// ToBf16.
inline Floats Rounded(Floats values) {
  // NOLINTNEXTLINE(misc-redundant-expression): only NaN differs from itself.
  return values == values ? RoundedNumbers(values) : Floats(Words{} + 0x7FFF0000);
}

// Rounds.
[[gnu::always_inline]] inline void Store(Floats values, Bf16* to, int count = kLanes) {
  const Words bits = Words(Rounded(values)) >> 16;
  if (count >= kLanes) [[likely]] {
    return StoreHalves(bits, to);
  }
  std::array<Bf16, kLanes> padded;
  StoreHalves(bits, padded.data());
  std::copy_n(padded.begin(), count, to);
}

// The same, faster, for results of arithmetic that are not NaN.
[[gnu::always_inline]] inline void StoreNumbers(Floats values, Bf16* to) {
#ifdef REPRISE_CPU_ROUNDS_TO_BF16
  const __m256bh rounded = _mm512_cvtneps_pbh(values);
  std::memcpy(to, &rounded, sizeof rounded);
#else
  StoreHalves(Words(RoundedNumbers(values)) >> 16, to);
#endif
}

// Keeps `so_far` where `values` has NaN.
inline Floats Higher(Floats values, Floats so_far) { return values > so_far ? values : so_far; }

inline float HighestLane(Floats values) {
  float highest = values[0];
#pragma GCC unroll 16
  for (int lane = 1; lane < kLanes; ++lane) highest = std::max(highest, +values[lane]);
  return highest;
}

// The same steps as the scalar Exp2.
[[gnu::always_inline]] inline Floats Exp2(Floats x) {
  constexpr float kRoundToInteger = 0x1.8p23F;
  const Floats clamped = x > 127.0F ? Splat(127.0F) : x;
  const Floats shifted = clamped + kRoundToInteger;
  const Floats f = clamped - (shifted - kRoundToInteger);
  Floats series = Splat(1.54035304e-4F);
  series = Fma(series, f, Splat(1.33335581e-3F));
  series = Fma(series, f, Splat(9.61812911e-3F));
  series = Fma(series, f, Splat(5.55041087e-2F));
  series = Fma(series, f, Splat(2.40226507e-1F));
  series = Fma(series, f, Splat(kLnOf2));
  series = Fma(series, f, Splat(1.0F));
  // The low bits of `shifted` are the whole part of x.
  return x >= -126.0F ? series * Floats((Words(shifted) + 127) << 23) : Floats{};
}

// A long sum in an order that does not depend on kLanes: term i goes to partial sum i % 16, and
// those are added as a tree.
struct WideSum {
  static constexpr int kWidth = 16;
  static constexpr int kVectors = kWidth / kLanes;

  Floats vectors[kVectors];
};

inline float Total(const WideSum& sum) {
  std::array<float, WideSum::kWidth> partial;
  std::memcpy(partial.data(), sum.vectors, sizeof partial);
#pragma GCC unroll 4
  for (int half = WideSum::kWidth / 2; half > 0; half /= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < half; ++i) partial[i] += partial[half + i];
  }
  return partial[0];
}

}  // namespace reprise::cpu::REPRISE_CPU_TARGET
