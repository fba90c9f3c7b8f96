// What config.json says about a decoder of the Llama 3, SmolLM2, Qwen2.5, Qwen3 or GLM-5 family.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "common/base/status.h"
#include "common/checkpoint/model_files.h"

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

inline constexpr std::string_view kQwenMoeType = "qwen3_moe";
inline constexpr std::string_view kGlmType = "glm_moe_dsa";

struct ExpertConfig {
  int count = 0;  // 0 in a dense model.
  int chosen = 0;
  int ffn_size = 0;
  int shared_ffn_size = 0;  // Of the network that every token also goes through. May be 0.
  bool sigmoid = false;     // Scores are sigmoids, and a bias helps choose. Else a softmax.
  bool renormalize = false;
  float scale = 1;
  std::vector<bool> layers;  // Which have experts in place of a dense FFN.

  friend bool operator==(const ExpertConfig&, const ExpertConfig&) = default;
};

struct LatentConfig {
  int query_rank = 0;
  int latent_dim = 0;
  int plain_dim = 0;  // A query head's part that is not rotated.
  int rotary_dim = 0;
  int index_heads = 0;
  int index_dim = 0;
  int index_topk = 0;
  // Which layers select keys. The first does, and the others use the selection of the last that
  // did.
  std::vector<bool> indexed_layers;

  friend bool operator==(const LatentConfig&, const LatentConfig&) = default;
};

enum class Quantization { kNone, kFp8, kNvfp4 };

struct ModelConfig {
  std::string model_type;  // "llama", "qwen2", "qwen3", kQwenMoeType or kGlmType.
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
  ExpertConfig experts;
  // With this, `kv_heads` equals `heads`, and `head_dim` is the size of a head's value.
  std::optional<LatentConfig> latent;
  Quantization quantization = Quantization::kNone;
  bool quantization_is_apart = false;  // It is named in a file that is outside the fingerprint.
  // Whether an MTP layer follows, as layer number `layers`. It has experts and an indexer.
  bool mtp = false;

  int layers_with_mtp() const { return mtp ? layers + 1 : layers; }
  bool HasExperts(int layer) const {
    return experts.count > 0 && (layer == layers || experts.layers[layer]);
  }
  bool HasIndexer(int layer) const {
    return latent && (layer == layers || latent->indexed_layers[layer]);
  }
  int IndexersBelow(int layer) const {
    int count = 0;
    for (int below = 0; below < layer; ++below) count += HasIndexer(below) ? 1 : 0;
    return count;
  }

  friend bool operator==(const ModelConfig&, const ModelConfig&) = default;
};

// NOT_FOUND without config.json, INVALID_ARGUMENT for a bad field, and UNIMPLEMENTED for a feature
// that Reprise lacks. Each names its cause.
StatusOr<ModelConfig> ParseModelConfig(const ModelFiles& files);

}  // namespace reprise
