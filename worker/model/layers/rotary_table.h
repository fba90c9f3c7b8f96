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

struct RopeConfig {
  double theta = 0;
  std::variant<std::monostate, LinearScaling, Llama3Scaling, YarnScaling> scaling;

  friend bool operator==(const RopeConfig&, const RopeConfig&) = default;
};

// HeadTransform::rotary_table for the first `positions` positions. It is made with the four basic
// operations alone, because libm's functions differ in their last bits between machines.
std::vector<float> MakeRotaryTable(const RopeConfig& rope, int head_dim, int positions);

}  // namespace reprise
