// The one product kernel. Each sum has one accumulator, which takes pairs of terms in ascending
// order, so neither the number of rows nor the shape of a tile can change it.
#pragma once

#include "kernels/cpu/simd/factors.h"

namespace reprise::cpu::REPRISE_CPU_TARGET {

// sums[row][column] gains x[row][term] * strips[column / 16][term][column % 16], for 32 columns.
struct Tile {
  const Factor* x = nullptr;  // From the start of a run.
  int terms = 0;              // If odd, x ends in a zero and the strips in a finite padding term.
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

// Adds one pair of terms to each sum: the second and then the first, which is the order of the
// instruction that takes a pair at once.
template <int kRows, int kVectors>
[[gnu::always_inline]] inline void AddPair(const Factor* x, const Bf16* const (&columns)[kVectors],
                                           int64_t line, Floats (&sums)[kRows][kVectors]) {
  constexpr int kTermsAtOnce = std::is_same_v<Factor, Bf16> ? 2 : 1;
#pragma GCC unroll 2
  for (int term = 2 - kTermsAtOnce; term >= 0; --term) {
    Words operands[kVectors];
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) {
      std::memcpy(&operands[v], columns[v] + line, sizeof(Words));
      if (kTermsAtOnce == 1) operands[v] = term == 1 ? operands[v] & 0xFFFF0000 : operands[v] << 16;
    }
#pragma GCC unroll 16
    for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 16
      for (int v = 0; v < kVectors; ++v) {
        sums[row][v] = AddProducts(sums[row][v], operands[v], x + FactorIndex(row, term));
      }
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
#pragma GCC unroll 16
  for (int v = 0; v < kVectors; ++v) {
    const unsigned column = first_column + v * kLanes;
    columns[v] = tile.strips[column / kStripWidth] + column % kStripWidth * 2;
#pragma GCC unroll 16
    for (int row = 0; row < kRows; ++row) {
      sums[row][v] = tile.from_zero ? Floats{} : Load(out + row * out_stride + v * kLanes);
    }
  }
  const auto* prefetch = static_cast<const char*>(tile.prefetch);
  int64_t line = 0;
  for (int term = 0; term < tile.terms; term += kFactorRun) {
    const Factor* x = tile.x + term * kTileRows;
    for (const Factor* end = x + std::min(kFactorRun, tile.terms - term); x < end; x += 2) {
      __builtin_prefetch(prefetch, 0, 2);
      __builtin_prefetch(prefetch + 64, 0, 2);
      prefetch += tile.prefetch_step;
      AddPair(x, columns, line, sums);
      line += tile.line_stride;
    }
  }
#pragma GCC unroll 16
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) Store(sums[row][v], out + row * out_stride + v * kLanes);
  }
}

// `rows` is from 1 to kTileRows.
template <int kRows = kTileRows>
void AddTile(const Tile& tile, int rows) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return AddTile<kRows - 1>(tile, rows);
  }
  constexpr int kVectors =
      std::min<int>(kPanelWidth / kLanes, std::bit_floor(1U * kTileSums / kRows));
  static_assert(kPanelWidth % (kVectors * kLanes) == 0);
  for (int column = 0; column < kPanelWidth; column += kVectors * kLanes) {
    AddColumns<kRows, kVectors>(tile, column);
  }
}

}  // namespace reprise::cpu::REPRISE_CPU_TARGET
