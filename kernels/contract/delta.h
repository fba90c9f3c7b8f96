// The operands of Gated DeltaNet (arXiv:2412.06464).
#pragma once

#include <cstdint>

#include "kernels/contract/dense.h"
#include "kernels/contract/state_plan.h"

namespace reprise {

inline constexpr int kConvolutionTaps = 4;
inline constexpr int kEarlierRows = kConvolutionTaps - 1;
inline constexpr float kUnitLengthEpsilon = 1e-6F;

// One rank's heads. A key head with its `group` value heads is one part of a StateMemory.
struct DeltaShape {
  static constexpr int kColumnMultiple = 8;  // Of both dimensions, and of every width below.
  // A key head's b's take so many columns, one for each value head and then padding. So do its a's.
  static constexpr int kRateColumns = kColumnMultiple;

  int key_heads = 0;
  int group = 0;  // At most kRateColumns.
  int key_dim = 0;
  int value_dim = 0;

  // The rest are of one key head.
  constexpr int values() const { return group * value_dim; }
  // What is convolved: its query, its key and its values.
  constexpr int channels() const { return 2 * key_dim + values(); }
  // A row as it is recorded, before any arithmetic: its channels, its b's and its a's.
  constexpr int recorded_columns() const { return channels() + 2 * kRateColumns; }
  constexpr int recorded_bytes() const { return recorded_columns() * int{sizeof(Bf16)}; }
  // Of one value head.
  constexpr int matrix_bytes() const { return key_dim * value_dim * int{sizeof(float)}; }
};

// Each starts at the rank's first head.
struct DeltaWeights {
  const Bf16* query_taps = nullptr;  // [channel][kConvolutionTaps], the earliest row's first.
  const Bf16* key_taps = nullptr;
  const Bf16* value_taps = nullptr;
  const float* log_rates = nullptr;  // These two have an element for each value head.
  const float* rate_biases = nullptr;
  RmsNorm norm;  // Over a value head. It does not add one.
};

// Where one layer lies in each part. The first two are in a state.
struct DeltaCache {
  StateMemory memory;
  uint32_t matrices = 0;      // [group], in the backend's order. A multiple of matrix_bytes().
  uint32_t earlier_rows = 0;  // The kEarlierRows recorded rows before the state's position.
  uint32_t recent_rows = 0;   // [kRecentRows] recorded rows, a position's at its remainder.
};

struct DeltaLayer {
  DeltaShape shape;
  // A row starts with [key_heads][channels()], and then the result's gates, [key_heads][values()].
  Matrix<Bf16> x;
  Matrix<Bf16> rates;  // A row starts with [b, a][key_heads][kRateColumns].
  DeltaWeights weights;
  DeltaCache cache;
};

}  // namespace reprise
