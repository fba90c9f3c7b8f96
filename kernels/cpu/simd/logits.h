// The sampler's passes over a whole row of logits.
#pragma once

#include "kernels/cpu/simd/vectors.h"

namespace reprise::cpu::REPRISE_CPU_TARGET {

inline Extremes Scan(std::span<const float> values) {
  Floats highest = Splat(-INFINITY);
  Floats zeros{};  // Turns NaN on meeting a value that is not finite.
  size_t i = 0;
  for (; i + kLanes <= values.size(); i += kLanes) {
    const Floats loaded = Load(&values[i]);
    highest = Higher(loaded, highest);
    zeros += loaded * 0.0F;
  }
  for (const float value : values.subspan(i)) {
    highest = Higher(Splat(value), highest);
    zeros += value * 0.0F;
  }
  Extremes extremes{.highest = HighestLane(highest)};
  for (int lane = 0; lane < kLanes; ++lane) extremes.finite &= zeros[lane] == 0;
  return extremes;
}

inline void Temper(std::span<const float> values, float best, float temperature, float* out) {
  const auto count = static_cast<int>(values.size());
  for (int i = 0; i < count; i += kLanes) {
    Store((Load(&values[i], count - i) - best) * (1.0F / temperature), out + i, count - i);
  }
}

inline void Weigh(std::span<const float> z, float* out) {
  const auto count = static_cast<int>(z.size());
  for (int i = 0; i < count; i += kLanes) {
    Store(Exp2(Load(&z[i], count - i) * kLog2OfE) * kUnitMass, out + i, count - i);
  }
}

}  // namespace reprise::cpu::REPRISE_CPU_TARGET
