// Products with weights.
#pragma once

#include "kernels/cpu/simd/tile.h"

namespace reprise::cpu::REPRISE_CPU_TARGET {

struct alignas(64) TileSums {
  float at[kTileRows][kPanelWidth];
};

// Where in the result a tile's sums go.
struct TilePlace {
  int first_row = 0;
  int rows = 0;
  int panel = 0;
};

template <typename T>
void StoreTile(const TileSums& sums, const TilePlace& place, Matrix<T> out) {
  const int first = place.panel * kPanelWidth;
  const int width = std::min(kPanelWidth, out.columns - first);
  for (int row = 0; row < place.rows; ++row) {
    T* to = out.Row(place.first_row + row) + first;
    for (int i = 0; i < width; i += kLanes) Store(Load(&sums.at[row][i]), to + i, width - i);
  }
}

inline void StoreGated(const TileSums& sums, const TilePlace& place, Matrix<Bf16> out) {
  const int first = place.panel * kStripWidth;
  const int width = std::min(kStripWidth, out.columns - first);
  for (int row = 0; row < place.rows; ++row) {
    Bf16* to = out.Row(place.first_row + row) + first;
    for (int i = 0; i < width; i += kLanes) {
      const Floats gate = Rounded(Load(&sums.at[row][i]));
      const Floats up = Rounded(Load(&sums.at[row][kStripWidth + i]));
      Store(gate / (1.0F + Exp2(gate * -kLog2OfE)) * up, to + i, width - i);
    }
  }
}

inline void AddRounded(const TileSums& part, int rows, bool first, TileSums& total) {
  for (int row = 0; row < rows; ++row) {
    for (int i = 0; i < kPanelWidth; i += kLanes) {
      const Floats rounded = Rounded(Load(&part.at[row][i]));
      Store(first ? rounded : Load(&total.at[row][i]) + rounded, &total.at[row][i]);
    }
  }
}

// `prefetch` moves on by `prefetch_step` bytes for each pair of terms.
inline void MultiplyTile(const Product& product, const TilePlace& place, const char* prefetch,
                         int64_t prefetch_step) {
  const PackedMatrix& weight = product.weight;
  const Bf16* lines = weight.data + place.panel * weight.panel_elements;
  TileSums sums;
  TileSums total;
  for (int slice = 0, begin = 0; const int end : weight.slice_ends) {
    AddTile({.x = product.x.Row(place.first_row) + begin,
             .x_stride = product.x.columns,
             .terms = end - begin,
             .strips = {lines, lines + kStripLine},
             .line_stride = kPanelLine,
             .sums = sums.at[0],
             .sums_stride = kPanelWidth,
             .prefetch = prefetch,
             .prefetch_step = prefetch_step},
            place.rows);
    if (product.result == ProductResult::kParts) StoreTile(sums, place, Parts{product.out}[slice]);
    if (product.result == ProductResult::kPartsAdded)
      AddRounded(sums, place.rows, slice == 0, total);
    const int64_t pairs = DivideUp(end - begin, 2);
    lines += pairs * kPanelLine;
    prefetch += pairs * prefetch_step;
    begin = end;
    ++slice;
  }
  switch (product.result) {
    case ProductResult::kRounded:
      return StoreTile(sums, place, product.out);
    case ProductResult::kGated:
      return StoreGated(sums, place, product.out);
    case ProductResult::kParts:
      return;
    case ProductResult::kPartsAdded:
      return StoreTile(total, place, product.out);
    case ProductResult::kUnrounded:
      return StoreTile(sums, place, product.unrounded);
  }
}

inline void Multiply(const Product& product, Range rows, Range panels) {
  constexpr int kPrefetchBytes = 4096;
  const int tiles = DivideUp(rows.end - rows.begin, kTileRows);
  const int tile_rows = DivideUp(rows.end - rows.begin, tiles);
  const int64_t panel_bytes = product.weight.panel_elements * sizeof(Bf16);
  for (int panel = panels.begin; panel < panels.end; ++panel) {
    // A lone tile streams its panel from memory. Several read theirs from cache, and each fetches
    // a share of the next.
    const char* prefetch = reinterpret_cast<const char*>(product.weight.data) +
                           panel * panel_bytes + (tiles == 1 ? kPrefetchBytes : panel_bytes);
    const int step = DivideUp(kPanelLineBytes, tiles);
    for (int row = rows.begin; row < rows.end; row += tile_rows) {
      MultiplyTile(product, {row, std::min(tile_rows, rows.end - row), panel}, prefetch, step);
      prefetch += panel_bytes / tiles;
    }
  }
}

}  // namespace reprise::cpu::REPRISE_CPU_TARGET
