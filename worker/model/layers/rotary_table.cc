#include "worker/model/layers/rotary_table.h"

#include <algorithm>
#include <array>
#include <cmath>  // Only for floor, ceil, frexp and ldexp, which are exact.
#include <cstdint>
#include <numbers>

namespace reprise {
namespace {

using std::numbers::ln2;
using std::numbers::pi;

constexpr int kTaylorTerms = 20;

// 1 / n!
constexpr std::array<double, kTaylorTerms> kTaylor = [] {
  std::array<double, kTaylorTerms> terms = {1};
  for (int n = 1; n < kTaylorTerms; ++n) terms[n] = terms[n - 1] / n;
  return terms;
}();

double Exponential(double x) {
  const double doublings = std::floor(x / ln2 + 0.5);
  const double rest = x - doublings * ln2;
  double series = 0;
  for (int n = kTaylorTerms - 1; n >= 0; --n) series = series * rest + kTaylor[n];
  return std::ldexp(series, static_cast<int>(doublings));
}

struct Rotation {
  double cosine;
  double sine;
};

// For an angle from 0 to 2^24, within 1e-8.
Rotation RotationBy(double angle) {
  const double quarters = angle * (2 / pi);
  const auto whole = static_cast<int64_t>(quarters + 0.5);  // NOLINT(bugprone-incorrect-roundings)
  const double rest = (quarters - static_cast<double>(whole)) * (pi / 2);
  double cosine = 0;
  double sine = 0;
  for (int n = 14; n >= 0; n -= 2) {
    cosine = kTaylor[n] - cosine * (rest * rest);
    sine = kTaylor[n + 1] - sine * (rest * rest);
  }
  sine *= rest;
  const std::array<Rotation, 4> by_quarter = {
      {{cosine, sine}, {-sine, cosine}, {-cosine, -sine}, {sine, -cosine}}};
  return by_quarter[whole % 4];
}

// The scalings blend a frequency with itself divided by their factor. These give the share of the
// divided one.

double SlowedShare(const Llama3Scaling& scaling, double frequency) {
  const double turns = scaling.original_context * frequency / (2 * pi);
  if (turns <= scaling.low_frequency_factor) return 1;
  if (turns >= scaling.high_frequency_factor) return 0;
  return (scaling.high_frequency_factor - turns) /
         (scaling.high_frequency_factor - scaling.low_frequency_factor);
}

double SlowedShare(const YarnScaling& scaling, double theta, int head_dim, int pair) {
  // The pair that makes so many turns over the original context.
  const auto pair_making = [&](double turns) {
    return head_dim * NaturalLog(scaling.original_context / (turns * 2 * pi)) /
           (2 * NaturalLog(theta));
  };
  double first = pair_making(scaling.beta_fast);
  double last = pair_making(scaling.beta_slow);
  first = std::max(scaling.truncate ? std::floor(first) : first, 0.0);
  last = std::min(scaling.truncate ? std::ceil(last) : last, head_dim - 1.0);
  return std::clamp((pair - first) / (first == last ? 0.001 : last - first), 0.0, 1.0);
}

// In radians a position, rounded to the precision that models are trained with.
float FrequencyOf(const RopeConfig& rope, int head_dim, int pair) {
  const double frequency = Exponential(-NaturalLog(rope.theta) * 2 * pair / head_dim);
  const auto blend = [frequency](double share, double factor) {
    return static_cast<float>(frequency * (1 - share) + frequency / factor * share);
  };
  if (const auto* linear = std::get_if<LinearScaling>(&rope.scaling)) {
    return blend(1, linear->factor);
  }
  if (const auto* llama3 = std::get_if<Llama3Scaling>(&rope.scaling)) {
    return blend(SlowedShare(*llama3, frequency), llama3->factor);
  }
  if (const auto* yarn = std::get_if<YarnScaling>(&rope.scaling)) {
    return blend(SlowedShare(*yarn, rope.theta, head_dim, pair), yarn->factor);
  }
  if (const auto* listed = std::get_if<ListedScaling>(&rope.scaling)) {
    return blend(1, listed->factors[pair]);
  }
  if (const auto* proportional = std::get_if<ProportionalScaling>(&rope.scaling)) {
    return 2 * (pair + 1) <= proportional->share * head_dim ? blend(1, proportional->factor) : 0;
  }
  return static_cast<float>(frequency);
}

double MagnitudeOf(const RopeConfig& rope) {
  if (const auto* listed = std::get_if<ListedScaling>(&rope.scaling))
    return listed->attention_factor;
  const auto* yarn = std::get_if<YarnScaling>(&rope.scaling);
  if (yarn == nullptr) return 1;
  return yarn->attention_factor.value_or(1 + 0.1 * NaturalLog(yarn->factor));
}

}  // namespace

double NaturalLog(double x) {
  int exponent = 0;
  const double mantissa = std::frexp(x, &exponent);
  // ln m = 2 atanh(s), and |s| is at most 1/3.
  const double s = (mantissa - 1) / (mantissa + 1);
  double series = 0;
  for (int n = 37; n >= 1; n -= 2) series = series * s * s + 1.0 / n;
  return exponent * ln2 + 2 * s * series;
}

std::vector<float> MakeRotaryTable(const RopeConfig& rope, int head_dim, int positions) {
  const int pairs = head_dim / 2;
  const int turned = rope.turned.value_or(head_dim);
  std::vector<double> frequencies(turned / 2);
  for (int pair = 0; pair < turned / 2; ++pair) frequencies[pair] = FrequencyOf(rope, turned, pair);
  const double magnitude = MagnitudeOf(rope);

  std::vector<float> table(int64_t{positions} * head_dim);
  for (int position = 0; position < positions; ++position) {
    float* const row = &table[int64_t{position} * head_dim];
    std::fill_n(row, pairs, 1.0F);
    for (int pair = 0; pair < turned / 2; ++pair) {
      const Rotation rotation = RotationBy(position * frequencies[pair]);
      row[pair] = static_cast<float>(rotation.cosine * magnitude);
      row[pairs + pair] = static_cast<float>(rotation.sine * magnitude);
    }
  }
  return table;
}

}  // namespace reprise
