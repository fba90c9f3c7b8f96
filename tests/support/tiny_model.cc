#include "tests/support/tiny_model.h"

namespace reprise {

ModelFiles TinyModelFiles(const TinyModelSpec& spec) {
  constexpr std::string_view kLlama3Scaling = R"({"rope_type": "llama3", "factor": 8,
    "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 256})";
  // Weights this large make attention sharp, so that a wrong key or value shows in the logits.
  std::string config = fmt::format(
      R"({{"model_type": "{}", "num_hidden_layers": {}, "hidden_size": {}, "intermediate_size": {},
      "num_attention_heads": {}, "num_key_value_heads": {}, "head_dim": {}, "vocab_size": {},
      "max_position_embeddings": {}, "tie_word_embeddings": {}, "rope_theta": 10000,
      "rope_scaling": {}, "initializer_range": 0.15}})",
      spec.family, spec.layers, spec.hidden_size, spec.ffn_size, spec.heads, spec.kv_heads,
      spec.head_dim, spec.vocabulary, spec.max_context, spec.tied_head,
      spec.family == "llama" ? kLlama3Scaling : "null");
  return ModelFiles(ModelFiles::Contents{{std::string(kConfigFile), std::move(config)}});
}

StatusOr<std::unique_ptr<Model>> MakeTinyModel(Backend& backend, const TinyModelSpec& spec,
                                               int slices) {
  ASSIGN_OR_RETURN(const Checkpoint checkpoint,
                   Checkpoint::WithRandomWeights(TinyModelFiles(spec)));
  return LoadModel(backend, checkpoint, slices);
}

}  // namespace reprise
