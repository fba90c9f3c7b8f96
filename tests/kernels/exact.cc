#include "tests/kernels/exact.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace reprise {
namespace {

constexpr double kBf16Rounding = 0x1p-8;
// Twice the error of rounding to nearest, because tensor cores truncate.
constexpr double kFloatRounding = 0x1p-23;
// For a short formula in fp32 with an exponential or a root in it.
constexpr double kFormulaError = 1e-5;

float ValueOf(Bf16 value) { return ToFloat(value); }
float ValueOf(float value) { return value; }

Exact Dot(const Bf16* a, const Bf16* b, int count) {
  double sum = 0;
  double magnitude = 0;
  for (int i = 0; i < count; ++i) {
    const double term = static_cast<double>(ToFloat(a[i])) * ToFloat(b[i]);
    sum += term;
    magnitude += std::abs(term);
  }
  return {sum, count * kFloatRounding * magnitude};
}

// Appends softmax(scores / sqrt(query_dim)) . values to `out`.
void AppendAttention(const ExactRow& scores, int query_dim, const std::vector<const Bf16*>& values,
                     int value_dim, ExactRow& out, double sink = -INFINITY) {
  double total = std::exp(sink);
  double worst_score_error = 0;
  ExactRow sums(value_dim);  // Here `error` holds the sum of the terms' magnitudes.
  for (size_t i = 0; i < scores.size(); ++i) {
    worst_score_error = std::max(worst_score_error, scores[i].error / std::sqrt(query_dim));
    const double odds = std::exp(scores[i].value / std::sqrt(query_dim));
    total += odds;
    for (int dim = 0; dim < value_dim; ++dim) {
      sums[dim].value += odds * ToFloat(values[i][dim]);
      sums[dim].error += odds * std::abs(ToFloat(values[i][dim]));
    }
  }
  // A backend may round the odds to bf16, in the sums and in their total.
  const double relative = kBf16Rounding + worst_score_error + kFormulaError +
                          static_cast<double>(scores.size()) * kFloatRounding;
  for (const Exact& sum : sums) {
    out.push_back({sum.value / total, relative * (sum.error + std::abs(sum.value)) / total});
  }
}

template <typename T>
testing::AssertionResult AllNear(std::span<const T> actual, const ExactRow& expected) {
  if (actual.size() != expected.size()) return testing::AssertionFailure() << "the sizes differ";
  for (size_t i = 0; i < actual.size(); ++i) {
    if (!(std::abs(ValueOf(actual[i]) - expected[i].value) <= expected[i].error)) {
      return testing::AssertionFailure()
             << fmt::format("element {} is {}, not within {:.3} of {}", i, ValueOf(actual[i]),
                            expected[i].error, expected[i].value);
    }
  }
  return testing::AssertionSuccess();
}

template <typename T>
testing::AssertionResult AllSame(std::span<const T> a, std::span<const T> b, int columns) {
  if (a.size() != b.size()) return testing::AssertionFailure() << "the sizes differ";
  size_t first = 0;
  size_t different = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    if (BitsOf(ValueOf(a[i])) != BitsOf(ValueOf(b[i])) && different++ == 0) first = i;
  }
  if (different == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure() << fmt::format(
             "{} of {} elements differ, first in row {}, column {}: {} against {}", different,
             a.size(), first / columns, first % columns, ValueOf(a[first]), ValueOf(b[first]));
}

template <typename T>
double ShareNotZero(std::span<const T> values) {
  const auto count = std::ranges::count_if(values, [](T value) { return ValueOf(value) != 0; });
  return static_cast<double>(count) / static_cast<double>(values.size());
}

}  // namespace

ExactRow Exactly(std::span<const Bf16> values) {
  ExactRow row;
  for (const Bf16 value : values) row.push_back({ToFloat(value), 0});
  return row;
}

std::vector<Bf16> NearestBf16(const ExactRow& row) {
  std::vector<Bf16> nearest;
  for (const Exact& each : row) nearest.push_back(ToBf16(static_cast<float>(each.value)));
  return nearest;
}

ExactRow Rounded(ExactRow row) {
  for (Exact& each : row) each.error += kBf16Rounding * (std::abs(each.value) + each.error);
  return row;
}

ExactRow ExactProduct(std::span<const Bf16> weight, int outputs, std::span<const Bf16> x, int begin,
                      int end) {
  ExactRow row(outputs);
  for (int n = 0; n < outputs; ++n) {
    row[n] = Dot(weight.data() + n * x.size() + begin, x.data() + begin, end - begin);
  }
  return row;
}

ExactRow ExactScaledProduct(float factor, std::span<const Bf16> weight, int outputs,
                            const ExactRow& x, int begin, int end) {
  ExactRow row(outputs);
  for (int n = 0; n < outputs; ++n) {
    for (int i = begin; i < end; ++i) {
      const double w = double{factor} * ToFloat(weight[n * x.size() + i]);
      row[n].value += w * x[i].value;
      row[n].error +=
          std::abs(w) * (x[i].error + (end - begin) * kFloatRounding * std::abs(x[i].value));
    }
  }
  return row;
}

ExactRow ExactGate(const ExactRow& both, Activation activation) {
  const bool silu = activation == Activation::kSilu;
  const double steepest = silu ? 1.1 : 1.13;
  ExactRow row(both.size() / 2);
  for (size_t i = 0; i < row.size(); ++i) {
    auto [x, error] = both[i];
    Exact up = both[row.size() + i];
    const double u = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
    double logit = silu ? x : 2 * u;
    if (activation == Activation::kClampedSwish) {
      x = std::min(x, 7.0);
      logit = 1.702 * x;
      up.value = std::clamp(up.value, -7.0, 7.0) + 1;
    }
    const double gate = x / (1 + std::exp(-logit));
    row[i] = {gate * up.value,
              steepest * error * (std::abs(up.value) + up.error) +
                  std::abs(gate) * (up.error + kFormulaError * std::abs(up.value))};
  }
  return row;
}

ExactRow ExactSum(ExactRow a, const ExactRow& b) {
  for (size_t i = 0; i < a.size(); ++i) {
    a[i].value += b[i].value;
    a[i].error += b[i].error + kFloatRounding * std::abs(a[i].value);
  }
  return a;
}

ExactRow ExactCentred(std::span<const Bf16> values) {
  const auto count = static_cast<int>(values.size());
  const Exact sum = Dot(values.data(), std::vector(count, ToBf16(1)).data(), count);
  return ExactSum(Exactly(values), ExactRow(count, {-sum.value / count, sum.error / count}));
}

ExactRow ExactNorm(ExactRow x, std::span<const Bf16> gain, float epsilon) {
  const auto count = static_cast<double>(x.size());
  double squares = 0;
  for (const Exact& each : x) squares += each.value * each.value;
  const double root = std::sqrt(squares / count + epsilon);
  for (size_t i = 0; i < x.size(); ++i) {
    const double scale = ToFloat(gain[i]) / root;
    const double relative = kFormulaError + count * kFloatRounding;
    x[i] = {x[i].value * scale, (x[i].error + relative * std::abs(x[i].value)) * std::abs(scale)};
  }
  return x;
}

ExactRow ExactRotation(const ExactRow& head, std::span<const float> cosines_then_sines) {
  const size_t half = head.size() / 2;
  ExactRow row(head.size());
  for (size_t i = 0; i < half; ++i) {
    const double cos = cosines_then_sines[i];
    const double sin = cosines_then_sines[half + i];
    const Exact u = head[i];
    const Exact v = head[half + i];
    const double error =
        u.error + v.error + 2 * kFloatRounding * (std::abs(u.value) + std::abs(v.value));
    row[i] = {u.value * cos - v.value * sin, error};
    row[half + i] = {v.value * cos + u.value * sin, error};
  }
  return row;
}

ExactRow ExactAttention(const AttentionShape& shape, std::span<const Bf16> qkv, int position,
                        std::span<const Bf16> sinks) {
  const int head_dim = shape.head_dim;
  const auto head_at = [&](int64_t row, int index) {
    return &qkv[row * shape.qkv_columns() + index * head_dim];
  };
  ExactRow row;
  for (int head = 0; head < shape.heads; ++head) {
    const int key = shape.heads + head / shape.group();
    ExactRow scores;
    std::vector<const Bf16*> values;
    for (int i = std::max(0, position - shape.window + 1); i <= position; ++i) {
      scores.push_back(Dot(head_at(position, head), head_at(i, key), head_dim));
      values.push_back(head_at(i, key + shape.kv_heads));
    }
    AppendAttention(scores, head_dim, values, head_dim, row,
                    sinks.empty() ? -INFINITY : ToFloat(sinks[head]));
  }
  return row;
}

void RoundAsFp8Group(std::span<Bf16> group) {
  double top = 0;
  for (const Bf16 value : group) top = std::max<double>(top, std::abs(ToFloat(value)));
  int power = -100;
  while (power < 7 && top > std::ldexp(448, power)) ++power;
  for (Bf16& value : group) {
    const double scaled = std::clamp<double>(std::ldexp(ToFloat(value), -power), -448, 448);
    const double spacing = std::ldexp(1, std::max(std::ilogb(scaled), -6) - 3);
    value = ToBf16(static_cast<float>(std::ldexp(std::rint(scaled / spacing) * spacing, power)));
  }
}

ExactRow ExactIndexScores(const LatentShape& shape, std::span<const Bf16> queries,
                          std::span<const float> head_weights, std::span<const Bf16> keys) {
  const int dim = shape.index_dim;
  ExactRow scores(keys.size() / dim);
  for (size_t i = 0; i < scores.size(); ++i) {
    for (int head = 0; head < shape.index_heads; ++head) {
      const Exact dot =
          Dot(&queries[shape.heads * shape.query_dim() + head * dim], &keys[i * dim], dim);
      scores[i].value += head_weights[head] * std::max(dot.value, 0.0);
      scores[i].error += std::abs(head_weights[head]) *
                         (dot.error + shape.index_heads * kFloatRounding * std::abs(dot.value));
    }
  }
  return scores;
}

ExactRow ExactLatentAttention(const LatentShape& shape, std::span<const Bf16> absorbed,
                              std::span<const Bf16> queries, std::span<const int32_t> selection,
                              std::span<const Bf16> cached) {
  ExactRow row;
  for (int head = 0; head < shape.heads; ++head) {
    const std::span plain = absorbed.subspan(head * shape.latent_dim, shape.latent_dim);
    const std::span rotary =
        queries.subspan(head * shape.query_dim() + shape.plain_dim, shape.rotary_dim);
    std::vector<Bf16> query(plain.begin(), plain.end());
    query.insert(query.end(), rotary.begin(), rotary.end());
    ExactRow scores;
    std::vector<const Bf16*> latents;
    for (const int64_t position : selection) {
      latents.push_back(&cached[position * shape.cached_dim()]);
      scores.push_back(Dot(query.data(), latents.back(), shape.cached_dim()));
    }
    AppendAttention(scores, shape.query_dim(), latents, shape.latent_dim, row);
  }
  return row;
}

testing::AssertionResult SelectsTheBest(std::span<const int32_t> selection,
                                        const ExactRow& scores) {
  double worst_inside = INFINITY;
  double best_outside = -INFINITY;
  auto next = selection.begin();
  for (int position = 0; position < std::ssize(scores); ++position) {
    const auto [value, error] = scores[position];
    if (next != selection.end() && *next == position) {
      worst_inside = std::min(worst_inside, value + error);
      ++next;
    } else {
      best_outside = std::max(best_outside, value - error);
    }
  }
  if (next != selection.end())
    return testing::AssertionFailure() << "position " << *next << " is out of place";
  if (best_outside <= worst_inside) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << "a score of " << best_outside << " lost to one of " << worst_inside;
}

testing::AssertionResult Near(std::span<const Bf16> actual, const ExactRow& expected) {
  return AllNear(actual, Rounded(expected));
}
testing::AssertionResult Near(std::span<const float> actual, const ExactRow& expected) {
  return AllNear(actual, expected);
}

testing::AssertionResult SameBits(std::span<const Bf16> a, std::span<const Bf16> b, int columns) {
  return AllSame(a, b, columns);
}
testing::AssertionResult SameBits(std::span<const float> a, std::span<const float> b, int columns) {
  return AllSame(a, b, columns);
}

double RelativeDistance(std::span<const Bf16> actual, std::span<const Bf16> expected) {
  double difference = 0;
  double length = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    difference += std::pow(double{ToFloat(actual[i])} - ToFloat(expected[i]), 2);
    length += std::pow(ToFloat(expected[i]), 2);
  }
  return std::sqrt(difference / length);
}

double NonzeroShare(std::span<const Bf16> values) { return ShareNotZero(values); }
double NonzeroShare(std::span<const float> values) { return ShareNotZero(values); }

uint64_t Digest(std::span<const std::byte> bytes, uint64_t digest_so_far) {
  for (const std::byte byte : bytes) {
    digest_so_far = RandomBits(digest_so_far, std::to_integer<uint64_t>(byte));
  }
  return digest_so_far;
}

}  // namespace reprise
