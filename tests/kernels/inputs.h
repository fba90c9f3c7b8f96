// Seeded inputs, equal on every machine.
#pragma once

#include <span>
#include <vector>

#include "kernels/numerics/bf16.h"

namespace reprise {

inline constexpr Bf16 kBf16NaN{0x7FC0};
inline constexpr Bf16 kBf16Infinity{0x7F80};

class Random {
 public:
  explicit Random(uint64_t seed) : key_(Mix64(seed)) {}

  uint64_t Bits() { return RandomBits(key_, counter_++); }
  int Below(int64_t limit) { return static_cast<int>(Bits() % limit); }
  template <typename T>
  T OneOf(std::initializer_list<T> choices) {
    return choices.begin()[Below(choices.size())];
  }

  // Roughly normal.
  std::vector<Bf16> Normal(int64_t count, float deviation = 1);
  std::vector<float> NormalFloats(int64_t count, float deviation);
  // Finite, of either sign and above 1e36: what another request may leave in a page.
  std::vector<Bf16> Huge(int64_t count);
  // The numbers below `count`.
  std::vector<int> Shuffled(int count);

 private:
  uint64_t key_;
  uint64_t counter_ = 0;
};

// Operands whose products are exactly 0 in every slice, so that what a backend computes is its
// rounding error alone, which changes with any change in the order of a sum.
struct CancellingOperands {
  std::vector<Bf16> weight;  // [outputs][inputs]
  std::vector<Bf16> x;       // [rows][inputs]
};
CancellingOperands MakeCancelling(Random& random, int rows, int outputs,
                                  std::span<const int> slice_ends);

// Rows [first, first + count) of a matrix.
template <typename T>
std::span<const T> RowsOf(const std::vector<T>& matrix, int columns, int first, int count = 1) {
  return std::span(matrix).subspan(int64_t{first} * columns, int64_t{count} * columns);
}

}  // namespace reprise
