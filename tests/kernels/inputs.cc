#include "tests/kernels/inputs.h"

#include <cmath>
#include <numeric>

#include "kernels/numerics/random_tensor.h"

namespace reprise {

std::vector<Bf16> Random::Normal(int64_t count, float deviation) {
  const RandomTensor source{.key = Bits(), .deviation = deviation};
  std::vector<Bf16> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = source.At(0, i);
  return values;
}

std::vector<float> Random::NormalFloats(int64_t count, float deviation) {
  std::vector<float> values;
  for (const Bf16 value : Normal(count, deviation)) {
    values.push_back(FloatFromBits(BitsOf(ToFloat(value)) | Below(1 << 16)));
  }
  return values;
}

std::vector<Bf16> Random::Huge(int64_t count) {
  std::vector<Bf16> values(count);
  for (Bf16& value : values) value.bits = 0x7F7F ^ (Bits() & 0x837F);
  return values;
}

std::vector<int> Random::Shuffled(int count) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), 0);
  for (int i = count - 1; i > 0; --i) std::swap(values[i], values[Below(i + 1)]);
  return values;
}

CancellingOperands MakeCancelling(Random& random, int rows, int outputs,
                                  std::span<const int> slice_ends) {
  const int64_t inputs = slice_ends.back();
  CancellingOperands made{.weight = random.Normal(outputs * inputs),
                          .x = random.Normal(rows * inputs)};
  // A wide range of sizes makes sums round, which products of bf16 numbers otherwise seldom do.
  for (Bf16& value : made.x) value = ToBf16(std::ldexp(ToFloat(value), random.Below(16) - 4));

  // Columns are paired at random: equal in the weight, opposite in x.
  std::vector<std::pair<int, int>> pairs;
  int begin = 0;
  for (const int end : slice_ends) {
    const std::vector<int> order = random.Shuffled(end - begin);
    for (size_t i = 0; i < order.size(); i += 2) {
      pairs.emplace_back(begin + order[i], begin + order[std::min(i + 1, order.size() - 1)]);
    }
    begin = end;
  }
  for (int n = 0; n < outputs; ++n) {
    Bf16* row = made.weight.data() + n * inputs;
    for (const auto& [a, b] : pairs) row[b] = row[a];
  }
  for (int m = 0; m < rows; ++m) {
    Bf16* row = made.x.data() + m * inputs;
    for (const auto& [a, b] : pairs) row[b] = ToBf16(a == b ? 0 : -ToFloat(row[a]));
  }
  return made;
}

}  // namespace reprise
