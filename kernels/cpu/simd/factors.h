// The rows' side of a product, as the kernel reads it: one stream for a whole tile of rows, laid
// out as [term / 16][kTileRows][term % 16], in the type that the instruction set multiplies.
#pragma once

#include "kernels/cpu/simd/vectors.h"

namespace reprise::cpu::REPRISE_CPU_TARGET {

inline constexpr int kFactorRun = 16;

constexpr int FactorIndex(int row, int term) {
  return (term / kFactorRun * kTileRows + row) * kFactorRun + term % kFactorRun;
}

// The room that a tile takes for this many terms.
constexpr int FactorCount(int terms) { return RoundUp(terms, kFactorRun) * kTileRows; }

// `values` are bf16 numbers.
inline void StoreFactors(Floats values, float* to) { Store(values, to); }
inline void StoreFactors(Floats values, Bf16* to) { StoreHalves(Words(values) >> 16, to); }

// Takes `terms` from each of `rows` rows of x. An odd number of terms gains a zero.
inline void PackFactors(const Bf16* x, int64_t x_stride, int rows, int terms, Factor* out) {
  for (int term = 0; term < terms; term += kLanes) {
    for (int row = 0; row < rows; ++row) {
      StoreFactors(Load(x + row * x_stride + term, terms - term), out + FactorIndex(row, term));
    }
  }
}

}  // namespace reprise::cpu::REPRISE_CPU_TARGET
