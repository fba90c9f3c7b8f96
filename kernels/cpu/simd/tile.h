// The one product kernel. Each sum has one accumulator, which takes pairs of terms in ascending
// order, so neither the number of rows nor the shape of a tile can change it.
#pragma once

#include "kernels/cpu/simd/vectors.h"

namespace reprise::cpu::REPRISE_CPU_TARGET {

// sums[row][column] gains x[row][term] * strips[column / 16][term][column % 16], for 32 columns.
struct Tile {
  const Bf16* x = nullptr;
  int64_t x_stride = 0;
  int terms = 0;  // If odd, x is not read past them, and the strips end in a finite padding term.
  std::array<const Bf16*, 2> strips{};
  int64_t line_stride = 0;  // From one pair of a strip's terms to the next.
  float* sums = nullptr;
  int64_t sums_stride = 0;
  bool from_zero = true;
  // Memory to fetch meanwhile: two cache lines for each pair of terms, `prefetch_step` bytes on
  // from the two before.
  const void* prefetch = nullptr;
  int64_t prefetch_step = 0;
};

// Adds one pair of terms, or with `kCount` of 1 a last odd term, to each sum.
template <int kCount, int kRows, int kVectors>
[[gnu::always_inline]] inline void AddTerms(const Bf16* x, int64_t x_stride,
                                            const Bf16* const (&columns)[kVectors], int64_t line,
                                            Floats (&sums)[kRows][kVectors]) {
  Words operands[kVectors];
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) std::memcpy(&operands[v], columns[v] + line, sizeof(Words));
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
    uint32_t pair = 0;
    std::memcpy(&pair, x + row * x_stride, kCount * sizeof(Bf16));
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      sums[row][v] = AddPairProducts(sums[row][v], operands[v], Words{} + pair);
    }
  }
}

// The sums of `kVectors` vectors of columns, which stay in registers.
template <int kRows, int kVectors>
void AddColumns(const Tile& tile, int first_column) {
  const Bf16* columns[kVectors];
  Floats sums[kRows][kVectors];
  float* const out = tile.sums + first_column;
  const int64_t out_stride = tile.sums_stride;
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) {
    const unsigned column = first_column + v * kLanes;
    columns[v] = tile.strips[column / kStripWidth] + column % kStripWidth * 2;
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      sums[row][v] = tile.from_zero ? Floats{} : Load(out + row * out_stride + v * kLanes);
    }
  }
  const Bf16* x = tile.x;
  const auto* prefetch = static_cast<const char*>(tile.prefetch);
  int64_t line = 0;
  for (const Bf16* end = x + (tile.terms & ~1); x != end; x += 2, line += tile.line_stride) {
    __builtin_prefetch(prefetch, 0, 2);
    __builtin_prefetch(prefetch + 64, 0, 2);
    prefetch += tile.prefetch_step;
    AddTerms<2>(x, tile.x_stride, columns, line, sums);
  }
  if (tile.terms % 2 != 0) AddTerms<1>(x, tile.x_stride, columns, line, sums);
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) Store(sums[row][v], out + row * out_stride + v * kLanes);
  }
}

// `rows` is from 1 to kTileRows.
template <int kRows = kTileRows>
void AddTile(const Tile& tile, int rows) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return AddTile<kRows - 1>(tile, rows);
  }
  constexpr int kVectors = std::min(kPanelWidth / kLanes, kTileSums / kRows);
  static_assert(kPanelWidth % (kVectors * kLanes) == 0);
  for (int column = 0; column < kPanelWidth; column += kVectors * kLanes) {
    AddColumns<kRows, kVectors>(tile, column);
  }
}

}  // namespace reprise::cpu::REPRISE_CPU_TARGET
