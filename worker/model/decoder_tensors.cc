#include "worker/model/decoder_tensors.h"

namespace reprise {

LayerTensors TensorsOfLayer(const ModelConfig& config, int layer) {
  const auto matrix = [layer](std::string_view module, int rows, int columns) {
    return TensorInfo{fmt::format("model.layers.{}.{}.weight", layer, module), TensorKind::kMatrix,
                      rows, columns};
  };
  const auto gain = [layer](std::string_view module, int size) {
    return TensorInfo{fmt::format("model.layers.{}.{}.weight", layer, module), TensorKind::kGain, 1,
                      size};
  };
  const auto bias = [layer](std::string_view module, int size) {
    return TensorInfo{fmt::format("model.layers.{}.{}.bias", layer, module), TensorKind::kBias, 1,
                      size};
  };
  const int hidden = config.hidden_size;
  const int queries = config.heads * config.head_dim;
  const int keys = config.kv_heads * config.head_dim;
  return {.attention_norm = gain("input_layernorm", hidden),
          .query = matrix("self_attn.q_proj", queries, hidden),
          .key = matrix("self_attn.k_proj", keys, hidden),
          .value = matrix("self_attn.v_proj", keys, hidden),
          .output = matrix("self_attn.o_proj", hidden, queries),
          .query_bias = bias("self_attn.q_proj", queries),
          .key_bias = bias("self_attn.k_proj", keys),
          .value_bias = bias("self_attn.v_proj", keys),
          .query_norm = gain("self_attn.q_norm", config.head_dim),
          .key_norm = gain("self_attn.k_norm", config.head_dim),
          .ffn_norm = gain("post_attention_layernorm", hidden),
          .gate = matrix("mlp.gate_proj", config.ffn_size, hidden),
          .up = matrix("mlp.up_proj", config.ffn_size, hidden),
          .down = matrix("mlp.down_proj", hidden, config.ffn_size)};
}

TensorInfo EmbeddingTensor(const ModelConfig& config) {
  return {"model.embed_tokens.weight", TensorKind::kMatrix, config.embedding_rows,
          config.hidden_size};
}

TensorInfo FinalNormTensor(const ModelConfig& config) {
  return {"model.norm.weight", TensorKind::kGain, 1, config.hidden_size};
}

TensorInfo HeadTensor(const ModelConfig& config) {
  return {"lm_head.weight", TensorKind::kMatrix, config.embedding_rows, config.hidden_size};
}

std::vector<TensorInfo> RequiredTensors(const ModelConfig& config) {
  std::vector<TensorInfo> all = {EmbeddingTensor(config), FinalNormTensor(config)};
  if (!config.tied_head) all.push_back(HeadTensor(config));
  for (int index = 0; index < config.layers; ++index) {
    const LayerTensors layer = TensorsOfLayer(config, index);
    all.insert(all.end(), {layer.attention_norm, layer.query, layer.key, layer.value, layer.output,
                           layer.ffn_norm, layer.gate, layer.up, layer.down});
    if (config.qkv_bias)
      all.insert(all.end(), {layer.query_bias, layer.key_bias, layer.value_bias});
    if (config.qk_norm) all.insert(all.end(), {layer.query_norm, layer.key_norm});
  }
  return all;
}

}  // namespace reprise
