// An adapter's two products, for one row.
#pragma once

#include "kernels/cpu/simd/vectors.h"

namespace reprise::cpu::REPRISE_CPU_TARGET {

// t = bf16(scale * (A x)), over the inputs of `slice`.
inline void Shrink(const BlockFactors& factors, const Bf16* x, int inputs, Range slice, float* t) {
  for (int first = 0; first < factors.rank; first += kRankGroup) {
    WideSum sums[kRankGroup] = {};
    for (int i = slice.begin; i < slice.end; i += WideSum::kWidth) {
      for (int v = 0; v < WideSum::kVectors && i + v * kLanes < slice.end; ++v) {
        const int at = i + v * kLanes;
        const Floats values = Load(x + at, slice.end - at);
#pragma GCC unroll 8
        for (int k = 0; k < kRankGroup; ++k) {
          const Floats a = Load(factors.a + int64_t{first + k} * inputs + at, slice.end - at);
          sums[k].vectors[v] = Fma(a, values, sums[k].vectors[v]);
        }
      }
    }
    for (int k = 0; k < kRankGroup; ++k) {
      t[first + k] = ToFloat(ToBf16(factors.scale * Total(sums[k])));
    }
  }
}

inline void Adapt(const BlockFactors& factors, const Bf16* x, int inputs, Range slice, int outputs,
                  float* deltas) {
  float t[kMaxAdapterRank];
  Shrink(factors, x, inputs, slice, t);
  for (int output = 0; output < outputs; output += kLanes) {
    Floats sums{};
    for (int k = 0; k < factors.rank; k += 2) {
      Words pairs;
      std::memcpy(&pairs, factors.b + factors.IndexInB(output, k), sizeof pairs);
      sums = Fma(Floats(pairs << 16), Splat(t[k]), sums);
      sums = Fma(Floats(pairs & 0xFFFF0000), Splat(t[k + 1]), sums);
    }
    Store(sums, deltas + output, outputs - output);
  }
}

}  // namespace reprise::cpu::REPRISE_CPU_TARGET
