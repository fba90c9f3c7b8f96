#pragma once

#include <optional>
#include <variant>
#include <vector>

namespace reprise {

// Slows every wavelength by `factor`.
struct LinearScaling {
  double factor = 1;

  friend bool operator==(const LinearScaling&, const LinearScaling&) = default;
};

// Slows the long wavelengths by `factor`, keeps the short ones, and blends those between.
struct Llama3Scaling {
  double factor = 1;
  double low_frequency_factor = 1;
  double high_frequency_factor = 1;
  int original_context = 0;

  friend bool operator==(const Llama3Scaling&, const Llama3Scaling&) = default;
};

// YaRN (arXiv:2309.00071), with transformers' parameters.
struct YarnScaling {
  double factor = 1;
  int original_context = 0;
  double beta_fast = 32;
  double beta_slow = 1;
  bool truncate = true;  // Round the ends of the blended range to whole dimensions.
  std::optional<double> attention_factor;  // Multiplies cosines and sines. Else from `factor`.

  friend bool operator==(const YarnScaling&, const YarnScaling&) = default;
};

// LongRoPE (arXiv:2402.13753), with one of its two lists for all positions.
struct ListedScaling {
  std::vector<double> factors;  // Each slows one pair's wavelength.
  double attention_factor = 1;  // Multiplies cosines and sines.

  friend bool operator==(const ListedScaling&, const ListedScaling&) = default;
};

// Keeps the first `share` of the pairs as they are in a whole head, and stops the others.
struct ProportionalScaling {
  double share = 1;
  double factor = 1;  // Slows every wavelength.

  friend bool operator==(const ProportionalScaling&, const ProportionalScaling&) = default;
};

struct RopeConfig {
  double theta = 0;
  std::variant<std::monostate, LinearScaling, Llama3Scaling, YarnScaling, ListedScaling,
               ProportionalScaling>
      scaling;
  // If set, only so many of a head's first elements turn, as if they were the whole head. Even.
  std::optional<int> turned;

  friend bool operator==(const RopeConfig&, const RopeConfig&) = default;
};

// For a layer that takes no account of positions.
inline RopeConfig NoRope() { return {.turned = 0}; }

// For x > 0. Like all in this file it is made with the four basic operations alone, because libm's
// functions differ in their last bits between machines.
double NaturalLog(double x);

// HeadTransform::rotary_table for the first `positions` positions. The pairs that turn come first,
// and the others have a cosine of 1 and a sine of 0.
std::vector<float> MakeRotaryTable(const RopeConfig& rope, int head_dim, int positions);

}  // namespace reprise
