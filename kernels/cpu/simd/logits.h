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

// The same steps as LogitHashTerm.
inline uint64_t Hash(std::span<const float> logits) {
  using Longs = uint64_t __attribute__((vector_size(sizeof(Floats))));
  using HalfWords = uint32_t __attribute__((vector_size(sizeof(Floats) / 2)));
  constexpr int kLongs = kLanes / 2;
  Longs ids{};
  for (int lane = 0; lane < kLongs; ++lane) ids[lane] = uint64_t{lane + 1U} << 32;
  Longs sums{};
  int id = 0;
  for (; id + kLongs <= std::ssize(logits); id += kLongs, ids += uint64_t{kLongs} << 32) {
    HalfWords bits;
    std::memcpy(&bits, &logits[id], sizeof bits);
    Longs x = ids | __builtin_convertvector(bits, Longs);
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL;
    sums += x ^ (x >> 31);
  }
  uint64_t hash = 0;
  for (int lane = 0; lane < kLongs; ++lane) hash += sums[lane];
  for (; id < std::ssize(logits); ++id) hash += LogitHashTerm(id, logits[id]);
  return hash;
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
