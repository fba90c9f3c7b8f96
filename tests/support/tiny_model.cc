#include "tests/support/tiny_model.h"

namespace reprise {
namespace {

// Members of config.json, each after a comma.
std::string OptionalMembers(const TinyModelSpec& spec) {
  std::string members;
  if (spec.family == kQwenMoeFamily) {
    members += R"(, "num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 192,
      "norm_topk_prob": true, "mlp_only_layers": [1])";
  } else if (spec.family == kGlmFamily) {
    members += fmt::format(R"(, "n_routed_experts": 6, "num_experts_per_tok": 2,
      "moe_intermediate_size": 192, "first_k_dense_replace": 1, "q_lora_rank": 64,
      "kv_lora_rank": 512, "qk_nope_head_dim": 64, "qk_rope_head_dim": 64, "v_head_dim": {},
      "index_n_heads": 16, "index_head_dim": 128, "index_topk": {}, "index_topk_freq": 2,
      "index_skip_topk_offset": 1, "num_nextn_predict_layers": {:d})",
                           spec.head_dim, spec.index_topk, spec.mtp);
  } else if (spec.family == kGemmaFamily) {
    members +=
        R"(, "sliding_window": 21, "sliding_window_pattern": 2, "query_pre_attn_scalar": 40)";
  }
  if (spec.quantization == WeightFormat::kFp8) {
    members +=
        R"(, "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]})";
  } else if (spec.quantization == WeightFormat::kNvfp4) {
    members += R"(, "quantization_config": {"quant_method": "modelopt", "quant_algo": "NVFP4"})";
  }
  if (!spec.more.empty()) members += fmt::format(", {}", spec.more);
  return members;
}

std::string_view RopeScaling(const TinyModelSpec& spec) {
  if (spec.yarn) {
    return R"({"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 256})";
  }
  if (spec.family != "llama") return "null";
  return R"({"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
    "original_max_position_embeddings": 256})";
}

}  // namespace

ModelFiles TinyModelFiles(const TinyModelSpec& spec) {
  // Weights this large make attention sharp, so that a wrong key or value shows in the logits.
  std::string config = fmt::format(
      R"({{"model_type": "{}", "num_hidden_layers": {}, "hidden_size": {}, "intermediate_size": {},
      "num_attention_heads": {}, "num_key_value_heads": {}, "head_dim": {}, "vocab_size": {},
      "max_position_embeddings": {}, "tie_word_embeddings": {}, "rope_theta": 10000,
      "rope_scaling": {}, "initializer_range": 0.15{}}})",
      spec.family, spec.layers, spec.hidden_size, spec.ffn_size, spec.heads, spec.kv_heads,
      spec.head_dim, spec.vocabulary, spec.max_context, spec.tied_head, RopeScaling(spec),
      OptionalMembers(spec));
  return ModelFiles(ModelFiles::Contents{{std::string(kConfigFile), std::move(config)}});
}

StatusOr<std::unique_ptr<Model>> MakeTinyModel(Backend& backend, const TinyModelSpec& spec,
                                               int slices) {
  ASSIGN_OR_RETURN(const Checkpoint checkpoint,
                   Checkpoint::WithRandomWeights(TinyModelFiles(spec), DraftHeadUse::kLoad));
  return LoadModel(backend, checkpoint, slices);
}

}  // namespace reprise
