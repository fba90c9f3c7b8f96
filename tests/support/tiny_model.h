// Tiny models with random weights, made in memory. Link reprise_tiny_model.
#pragma once

#include <array>
#include <memory>
#include <string_view>

#include "worker/model/load_model.h"

namespace reprise {

// Llama scales its RoPE, Qwen2 has biases, and Qwen3 normalises queries and keys.
inline constexpr std::array<std::string_view, 3> kModelFamilies = {"llama", "qwen2", "qwen3"};

inline constexpr std::string_view kQwenMoeFamily = "qwen3_moe";
inline constexpr std::string_view kGlmFamily = "glm_moe_dsa";
// Every other layer sees a window of 21 positions. It runs on the CPU alone.
inline constexpr std::string_view kGemmaFamily = "gemma3_text";

// Qwen3-MoE has a dense layer among its expert ones. GLM starts with a dense layer, has a shared
// expert, and in every second layer shares the selection of keys.
inline constexpr std::array<std::string_view, 2> kExpertFamilies = {kQwenMoeFamily, kGlmFamily};

// The defaults suit every backend. At four slices, attention has an empty one and the FFN's are
// uneven.
struct TinyModelSpec {
  std::string_view family = "llama";
  int layers = 2;
  int hidden_size = 64;
  int ffn_size = 320;
  int heads = 6;
  int kv_heads = 3;
  int head_dim = 64;
  int vocabulary = 500;
  int max_context = 4096;
  bool tied_head = false;
  WeightFormat quantization = WeightFormat::kBf16;
  bool mtp = false;       // For GLM.
  int index_topk = 40;    // For GLM.
  bool yarn = false;      // In place of the family's own scaling of RoPE.
  std::string_view more;  // Further members of config.json, which override.
};

// Holds config.json alone, which names no end-of-sequence id.
ModelFiles TinyModelFiles(const TinyModelSpec& spec = {});

StatusOr<std::unique_ptr<Model>> MakeTinyModel(Backend& backend, const TinyModelSpec& spec = {},
                                               int slices = kDefaultSlices);

}  // namespace reprise
