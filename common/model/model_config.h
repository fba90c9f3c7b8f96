// What config.json says about a decoder of the Llama 3, SmolLM2, Qwen2.5 or Qwen3 family.
#pragma once

#include <optional>
#include <string>
#include <variant>

#include "common/base/status.h"
#include "common/model/model_files.h"

namespace reprise {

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
  std::variant<std::monostate, Llama3Scaling, YarnScaling> scaling;

  friend bool operator==(const RopeConfig&, const RopeConfig&) = default;
};

struct ModelConfig {
  std::string model_type;  // "llama", "qwen2" or "qwen3".
  int layers = 0;
  int hidden_size = 0;
  int ffn_size = 0;
  int heads = 0;
  int kv_heads = 0;  // Divides `heads`.
  int head_dim = 0;
  int embedding_rows = 0;  // "vocab_size", which may count padding that is no token.
  int max_context = 0;
  float norm_epsilon = 0;
  RopeConfig rope;
  bool qkv_bias = false;
  bool qk_norm = false;
  bool tied_head = false;
  float initializer_range = 0;  // The deviation of random weights.

  friend bool operator==(const ModelConfig&, const ModelConfig&) = default;
};

// NOT_FOUND without config.json, INVALID_ARGUMENT for a bad field, and UNIMPLEMENTED for a feature
// that Reprise lacks. Each names its cause.
StatusOr<ModelConfig> ParseModelConfig(const ModelFiles& files);

}  // namespace reprise
