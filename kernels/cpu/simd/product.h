// Products with weights, and what becomes of their sums.
#pragma once

#include "kernels/cpu/simd/panel_reader.h"

namespace reprise::cpu::REPRISE_CPU_TARGET {

struct alignas(64) PanelSums {
  float at[kMaxProductRows][kPanelWidth];
};

// The rows of x and the panel of the weight that some sums belong to.
struct PanelPlace {
  int first_row = 0;
  int rows = 0;
  int panel = 0;
  int width = 0;  // How many of the panel's outputs exist.
};

template <typename T>
void StoreSums(const PanelSums& sums, PanelPlace place, Matrix<T> out) {
  const int first = place.panel * kPanelWidth;
  const int width = place.width;
  for (int row = 0; row < place.rows; ++row) {
    T* to = out.Row(place.first_row + row) + first;
    for (int i = 0; i < width; i += kLanes) Store(Load(&sums.at[row][i]), to + i, width - i);
  }
}

// Adds `count` elements of `bias`, from `first` on, unless it is null.
inline Floats WithBias(Floats sums, const Bf16* bias, int first, int count) {
  return bias != nullptr ? sums + Load(bias + first, count) : sums;
}

// What an activation takes the sigmoid of.
inline Floats GateLogit(Activation activation, Floats x) {
  if (activation == Activation::kSilu) return x;
  if (activation == Activation::kClampedSwish) return x * kSwishSlope;
  return Fma(x * x, Splat(1.59576912F * 0.044715F), Splat(1.59576912F)) * x;
}

inline Floats Gated(Activation activation, Floats gate, Floats up) {
  if (activation == Activation::kClampedSwish) {
    gate = gate > kGateLimit ? Splat(kGateLimit) : gate;
    up = up > kGateLimit ? Splat(kGateLimit) : up;
    up = (up < -kGateLimit ? Splat(-kGateLimit) : up) + 1.0F;
  }
  return gate / (1.0F + Exp2(GateLogit(activation, gate) * -kLog2OfE)) * up;
}

inline void StoreGated(const PanelSums& sums, PanelPlace place, const Product& product) {
  const int first = place.panel * kStripWidth;
  const int width = place.width / 2;
  for (int row = 0; row < place.rows; ++row) {
    Bf16* to = product.out.Row(place.first_row + row) + first;
    for (int i = 0; i < width; i += kLanes) {
      const Floats gate = WithBias(Load(&sums.at[row][i]), product.bias, first + i, width - i);
      const Floats up = WithBias(Load(&sums.at[row][kStripWidth + i]), product.bias,
                                 product.weight.outputs / 2 + first + i, width - i);
      Store(Gated(product.weight.activation, Rounded(gate), Rounded(up)), to + i, width - i);
    }
  }
}

inline void AddRounded(const PanelSums& part, int rows, bool first, PanelSums& total) {
  for (int row = 0; row < rows; ++row) {
    for (int i = 0; i < kPanelWidth; i += kLanes) {
      const Floats rounded = Rounded(Load(&part.at[row][i]));
      Store(first ? rounded : Load(&total.at[row][i]) + rounded, &total.at[row][i]);
    }
  }
}

inline void AddWeighted(const PanelSums& sums, PanelPlace place, const ExpertUse* uses,
                        const Bf16* bias, Matrix<float> totals) {
  const int first = place.panel * kPanelWidth;
  const int width = place.width;
  for (int row = 0; row < place.rows; ++row) {
    const ExpertUse use = uses[place.first_row + row];
    float* to = totals.Row(use.row) + first;
    for (int i = 0; i < width; i += kLanes) {
      const Floats y = WithBias(Rounded(Load(&sums.at[row][i])), bias, first + i, width - i);
      Store(Fma(Splat(use.weight), y, Load(to + i, width - i)), to + i, width - i);
    }
  }
}

inline void AddDeltas(const Product& product, PanelPlace place, int slice, PanelSums& sums) {
  const int outputs = product.weight.outputs;
  const int halves = product.result == ProductResult::kGated ? 2 : 1;
  const int width = place.width / halves;
  for (int row = 0; row < place.rows; ++row) {
    const int64_t index = slice * product.x.rows + place.first_row + row;
    for (int half = 0; half < halves; ++half) {
      const float* deltas =
          product.deltas + index * outputs + (half * outputs + place.panel * kPanelWidth) / halves;
      float* at = &sums.at[row][half * kStripWidth];
      for (int i = 0; i < width; i += kLanes) {
        Store(Rounded(Load(at + i)) + Load(deltas + i, width - i), at + i);
      }
    }
  }
}

// `total` lasts from one slice of the panel to the next.
inline void FinishSlice(const Product& product, PanelPlace place, int slice, const PanelSums& sums,
                        PanelSums& total) {
  Matrix<float> unrounded = product.unrounded;
  switch (product.result) {
    case ProductResult::kParts:
      return StoreSums(sums, place, Parts{product.out}[slice]);
    case ProductResult::kGated:
      return StoreGated(sums, place, product);
    case ProductResult::kUnrounded:
      return StoreSums(sums, place, unrounded);
    case ProductResult::kWeighted:
      unrounded.data += slice * unrounded.size();
      return AddWeighted(sums, place, product.uses, slice == 0 ? product.bias : nullptr, unrounded);
    case ProductResult::kPartsAdded:
      AddRounded(sums, place.rows, slice == 0, total);
      if (slice + 1 == std::ssize(product.weight.slice_ends)) StoreSums(total, place, product.out);
  }
}

// Some rows of x as factors: tile after tile, and in each tile slice after slice.
struct TiledRows {
  const Factor* factors = nullptr;
  int tiles = 0;
  int tile_rows = 0;  // Of each but the last, which may have fewer.
  int64_t tile_size = 0;
};

// The result lasts until this thread's next call.
inline TiledRows PackRows(const Product& product, Range rows) {
  TiledRows x{.tiles = CeilDiv(rows.end - rows.begin, kTileRows)};
  x.tile_rows = CeilDiv(rows.end - rows.begin, x.tiles);
  for (int begin = 0; const int end : product.weight.slice_ends) {
    x.tile_size += FactorCount(end - std::exchange(begin, end));
  }
  auto* next = static_cast<Factor*>(ThreadScratch(x.tiles * x.tile_size * sizeof(Factor)));
  x.factors = next;
  for (int row = rows.begin; row < rows.end; row += x.tile_rows) {
    for (int begin = 0; const int end : product.weight.slice_ends) {
      PackFactors(product.x.Row(row) + begin, product.x.columns,
                  std::min(x.tile_rows, rows.end - row), end - begin, next);
      next += FactorCount(end - std::exchange(begin, end));
    }
  }
  return x;
}

inline void MultiplyPanel(const Product& product, const TiledRows& x, PanelPlace place) {
  PanelReader reader(product.weight, place.panel, x.tiles);
  PanelSums sums;
  PanelSums total;
  const Factor* run_of_first_tile = x.factors;
  for (int slice = 0, term = 0; const int end : product.weight.slice_ends) {
    const int begin = term;
    do {  // Once even for an empty slice, to clear its sums.
      const int run = reader.NextRun(end - term);
      for (int row = 0, index = 0; row < place.rows; row += x.tile_rows, ++index) {
        Tile tile = reader.NextTile();
        tile.x = run_of_first_tile + index * x.tile_size;
        tile.sums = sums.at[row];
        tile.sums_stride = kPanelWidth;
        tile.from_zero = term == begin;
        AddTile(tile, std::min(x.tile_rows, place.rows - row));
      }
      term += run;
      run_of_first_tile += FactorCount(run);
    } while (term < end);
    if (product.deltas != nullptr) AddDeltas(product, place, slice, sums);
    FinishSlice(product, place, slice++, sums, total);
  }
}

inline void Multiply(const Product& product, Range rows, Range panels) {
  const TiledRows x = PackRows(product, rows);
  for (int panel = panels.begin; panel < panels.end; ++panel) {
    const int width = std::min(kPanelWidth, product.weight.outputs - panel * kPanelWidth);
    MultiplyPanel(product, x, {rows.begin, rows.end - rows.begin, panel, width});
  }
}

}  // namespace reprise::cpu::REPRISE_CPU_TARGET
