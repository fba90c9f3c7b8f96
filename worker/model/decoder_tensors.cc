#include "worker/model/decoder_tensors.h"

namespace reprise {

namespace {

class LayerNames {
 public:
  LayerNames(const ModelConfig& config, int layer) : config_(config), layer_(layer) {}

  TensorInfo Matrix(std::string_view module, int rows, int columns) const {
    return {Name(module, "weight"), TensorKind::kMatrix, rows, columns};
  }
  TensorInfo Gain(std::string_view module, int size) const {
    return {Name(module, "weight"), TensorKind::kGain, 1, size};
  }
  TensorInfo Bias(std::string_view module, int size, std::string_view name = "bias") const {
    return {Name(module, name), TensorKind::kBias, 1, size};
  }

  // A matrix that may be quantised. Of a model with experts, NVFP4 is taken to cover those alone,
  // and not the MTP layer's, as in NVIDIA's releases.
  TensorInfo Projection(std::string_view module, int rows, int columns) const {
    TensorInfo tensor = Matrix(module, rows, columns);
    if (config_.quantization == Quantization::kFp8) tensor.format = WeightFormat::kFp8;
    if (config_.quantization == Quantization::kNvfp4 && layer_ < config_.layers &&
        (config_.experts.count == 0 || module.starts_with("mlp.experts."))) {
      tensor.format = WeightFormat::kNvfp4;
    }
    return tensor;
  }

  FfnTensors Ffn(const std::string& module, int size) const {
    return {Projection(module + ".gate_proj", size, config_.hidden_size),
            Projection(module + ".up_proj", size, config_.hidden_size),
            Projection(module + ".down_proj", config_.hidden_size, size)};
  }

 private:
  std::string Name(std::string_view module, std::string_view name) const {
    return fmt::format("{}{}.{}", LayerPrefix(layer_), module, name);
  }

  const ModelConfig& config_;
  int layer_;
};

void NameHeads(const ModelConfig& config, const LayerNames& names, LayerTensors& tensors) {
  const int queries = config.heads * config.head_dim;
  const int keys = config.kv_heads * config.head_dim;
  tensors.query = names.Projection("self_attn.q_proj", queries, config.hidden_size);
  tensors.key = names.Projection("self_attn.k_proj", keys, config.hidden_size);
  tensors.value = names.Projection("self_attn.v_proj", keys, config.hidden_size);
  if (config.qkv_bias) {
    tensors.query_bias = names.Bias("self_attn.q_proj", queries);
    tensors.key_bias = names.Bias("self_attn.k_proj", keys);
    tensors.value_bias = names.Bias("self_attn.v_proj", keys);
  }
  if (config.qk_norm) {
    tensors.query_norm = names.Gain("self_attn.q_norm", config.head_dim);
    tensors.key_norm = names.Gain("self_attn.k_norm", config.head_dim);
  }
}

LatentTensors NameLatent(const ModelConfig& config, const LayerNames& names, bool indexed) {
  const LatentConfig& sizes = *config.latent;
  const int hidden = config.hidden_size;
  LatentTensors tensors{
      .query_down = names.Projection("self_attn.q_a_proj", sizes.query_rank, hidden),
      .query_norm = names.Gain("self_attn.q_a_layernorm", sizes.query_rank),
      .query_up =
          names.Projection("self_attn.q_b_proj",
                           config.heads * (sizes.plain_dim + sizes.rotary_dim), sizes.query_rank),
      .latent_down = names.Projection("self_attn.kv_a_proj_with_mqa",
                                      sizes.latent_dim + sizes.rotary_dim, hidden),
      .latent_norm = names.Gain("self_attn.kv_a_layernorm", sizes.latent_dim),
      .latent_up =
          names.Projection("self_attn.kv_b_proj",
                           config.heads * (sizes.plain_dim + config.head_dim), sizes.latent_dim)};
  if (!indexed) return tensors;
  tensors.index_query = names.Projection("self_attn.indexer.wq_b",
                                         sizes.index_heads * sizes.index_dim, sizes.query_rank);
  tensors.index_key = names.Projection("self_attn.indexer.wk", sizes.index_dim, hidden);
  tensors.index_gain = names.Gain("self_attn.indexer.k_norm", sizes.index_dim);
  tensors.index_bias = names.Bias("self_attn.indexer.k_norm", sizes.index_dim);
  tensors.index_head_weights =
      names.Matrix("self_attn.indexer.weights_proj", sizes.index_heads, hidden);
  return tensors;
}

void NameExperts(const ModelConfig& config, const LayerNames& names, LayerTensors& tensors) {
  const ExpertConfig& experts = config.experts;
  tensors.router = names.Matrix("mlp.gate", experts.count, config.hidden_size);
  if (experts.sigmoid)
    tensors.router_bias = names.Bias("mlp.gate", experts.count, "e_score_correction_bias");
  if (experts.shared_ffn_size > 0)
    tensors.ffn = names.Ffn("mlp.shared_experts", experts.shared_ffn_size);
  for (int expert = 0; expert < experts.count; ++expert) {
    tensors.experts.push_back(names.Ffn(fmt::format("mlp.experts.{}", expert), experts.ffn_size));
  }
}

}  // namespace

std::string LayerPrefix(int layer) { return fmt::format("model.layers.{}.", layer); }

LayerTensors TensorsOfLayer(const ModelConfig& config, int layer) {
  const LayerNames names(config, layer);
  const int hidden = config.hidden_size;
  LayerTensors tensors{
      .attention_norm = names.Gain("input_layernorm", hidden),
      .output = names.Projection("self_attn.o_proj", hidden, config.heads * config.head_dim),
      .ffn_norm = names.Gain("post_attention_layernorm", hidden)};
  if (config.latent) {
    tensors.latent = NameLatent(config, names, config.HasIndexer(layer));
  } else {
    NameHeads(config, names, tensors);
  }
  if (config.HasExperts(layer)) {
    NameExperts(config, names, tensors);
  } else {
    tensors.ffn = names.Ffn("mlp", config.ffn_size);
  }
  return tensors;
}

MtpTensors TensorsOfMtp(const ModelConfig& config) {
  const LayerNames names(config, config.layers);
  const int hidden = config.hidden_size;
  return {.embedding_norm = names.Gain("enorm", hidden),
          .state_norm = names.Gain("hnorm", hidden),
          .input = names.Matrix("eh_proj", hidden, 2 * hidden),
          .final_norm = names.Gain("shared_head.norm", hidden)};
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
  for (int index = 0; index < config.layers_with_mtp(); ++index) {
    const LayerTensors layer = TensorsOfLayer(config, index);
    const LatentTensors& latent = layer.latent;
    all.insert(all.end(), {layer.attention_norm, layer.query, layer.key, layer.value, layer.output,
                           layer.query_bias, layer.key_bias, layer.value_bias, layer.query_norm,
                           layer.key_norm});
    all.insert(all.end(),
               {latent.query_down, latent.query_norm, latent.query_up, latent.latent_down,
                latent.latent_norm, latent.latent_up, latent.index_query, latent.index_key,
                latent.index_gain, latent.index_bias, latent.index_head_weights});
    all.insert(all.end(), {layer.ffn_norm, layer.ffn.gate, layer.ffn.up, layer.ffn.down,
                           layer.router, layer.router_bias});
    for (const FfnTensors& expert : layer.experts)
      all.insert(all.end(), {expert.gate, expert.up, expert.down});
  }
  if (config.mtp) {
    const MtpTensors mtp = TensorsOfMtp(config);
    all.insert(all.end(), {mtp.embedding_norm, mtp.state_norm, mtp.input, mtp.final_norm});
  }
  std::erase_if(all, [](const TensorInfo& tensor) { return tensor.name.empty(); });
  return all;
}

}  // namespace reprise
