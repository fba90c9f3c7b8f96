// The inner loops of the delta rule.
#pragma once

#include "kernels/cpu/simd/vectors.h"

namespace reprise::cpu::REPRISE_CPU_TARGET {

inline void SiluInPlace(std::span<float> values) {
  const int count = static_cast<int>(values.size());
  for (int i = 0; i < count; i += kLanes) {
    const Floats x = Load(&values[i], count - i);
    Store(x / (1.0F + Exp2(x * -kLog2OfE)), &values[i], count - i);
  }
}

// A few vectors of columns at a time, which stay in the core's cache between the two passes.
inline void UpdateMatrix(const DeltaUpdate& update, float* matrix, float* out) {
  constexpr int kVectors = 4;
  const int width = static_cast<int>(update.value.size());
  for (int first = 0; first < width; first += kVectors * kLanes) {
    const auto for_each_vector = [&](const auto& visit) {
#pragma GCC unroll 4
      for (int i = 0; i < kVectors; ++i) {
        if (const int at = first + i * kLanes; at < width) visit(i, at, width - at);
      }
    };
    Floats change[kVectors] = {};
    for (const float* row = matrix; const float key : update.key) {
      for_each_vector([&](int i, int at, int left) {
        change[i] = Fma(Splat(key), Load(row + at, left), change[i]);
      });
      row += width;
    }
    for_each_vector([&](int i, int at, int left) {
      change[i] = (Load(&update.value[at], left) - change[i] * update.decay) * update.beta;
    });
    Floats sums[kVectors] = {};
    for (size_t dim = 0; dim < update.key.size(); ++dim) {
      float* const row = matrix + dim * width;
      const Floats key = Splat(update.key[dim]);
      const Floats query = Splat(update.query[dim]);
      for_each_vector([&](int i, int at, int left) {
        const Floats updated = Fma(key, change[i], Load(row + at, left) * update.decay);
        Store(updated, row + at, left);
        sums[i] = Fma(query, updated, sums[i]);
      });
    }
    for_each_vector([&](int i, int at, int left) { Store(sums[i], out + at, left); });
  }
}

}  // namespace reprise::cpu::REPRISE_CPU_TARGET
