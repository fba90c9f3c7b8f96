#include "worker/model/families/standard_names.h"

#include <utility>

namespace reprise {

ModelSpec ModelWithoutLayers(const DecoderConfig& decoder) {
  const int rows = decoder.embedding_rows;
  const int hidden = decoder.hidden_size;
  return {.embedding = {"model.embed_tokens.weight", TensorKind::kMatrix, rows, hidden},
          .final_norm = {{"model.norm.weight", TensorKind::kGain, 1, hidden}, decoder.norm_epsilon},
          .head = {"lm_head.weight", TensorKind::kMatrix, rows, hidden},
          .tied_head = decoder.tied_head,
          .max_context = decoder.max_context,
          .initializer_range = decoder.initializer_range};
}

// A random one then lies around 0, as a bias does.
NormSpec StoredLessOne(NormSpec norm) {
  norm.gain.kind = TensorKind::kBias;
  norm.adds_one = true;
  return norm;
}

LayerNames::LayerNames(const DecoderConfig& decoder, int layer, WeightFormat format)
    : LayerNames(decoder, fmt::format("model.layers.{}.", layer), format) {}

LayerNames::LayerNames(const DecoderConfig& decoder, std::string prefix, WeightFormat format)
    : decoder_(decoder), prefix_(std::move(prefix)), format_(format) {}

TensorInfo LayerNames::Matrix(std::string_view module, int rows, int columns) const {
  return {fmt::format("{}{}.weight", prefix_, module), TensorKind::kMatrix, rows, columns};
}

TensorInfo LayerNames::Projection(std::string_view module, int rows, int columns) const {
  TensorInfo tensor = Matrix(module, rows, columns);
  tensor.format = format_;
  return tensor;
}

TensorInfo LayerNames::Gain(std::string_view module, int size, std::string_view name) const {
  return {fmt::format("{}{}.{}", prefix_, module, name), TensorKind::kGain, 1, size};
}

TensorInfo LayerNames::Bias(std::string_view module, int size, std::string_view name) const {
  return {fmt::format("{}{}.{}", prefix_, module, name), TensorKind::kBias, 1, size};
}

NormSpec LayerNames::Norm(std::string_view module, int size) const {
  return {Gain(module, size), decoder_.norm_epsilon};
}

AttentionConfig LayerNames::Attention(const AttentionShape& shape, const RopeConfig& rope) const {
  const auto heads = [&](std::string_view module, int count) {
    return Projection(module, count * shape.head_dim, decoder_.hidden_size);
  };
  return {.shape = shape,
          .score_dim = static_cast<float>(shape.head_dim),
          .rope = rope,
          .query = heads("self_attn.q_proj", shape.heads),
          .key = heads("self_attn.k_proj", shape.kv_heads),
          .value = heads("self_attn.v_proj", shape.kv_heads)};
}

GatedNetworkConfig LayerNames::Network(std::string_view module, int width) const {
  return {.gate = Projection(fmt::format("{}.gate_proj", module), width, decoder_.hidden_size),
          .up = Projection(fmt::format("{}.up_proj", module), width, decoder_.hidden_size),
          .down = Projection(fmt::format("{}.down_proj", module), decoder_.hidden_size, width)};
}

GatedNetworkConfig LayerNames::FusedNetwork(std::string_view gate_and_up, std::string_view down,
                                            int width) const {
  const TensorInfo both = Projection(gate_and_up, 2 * width, decoder_.hidden_size);
  return {.gate = both.Part(0, width),
          .up = both.Part(width, width),
          .down = Projection(down, decoder_.hidden_size, width)};
}

ExpertMixtureConfig LayerNames::Experts(const Routing& routing, int width, WeightFormat format,
                                        const std::string& module, Activation activation) const {
  LayerNames names = *this;
  names.format_ = format;
  const auto expert = [=](int id) {
    GatedNetworkConfig network = names.Network(fmt::format("{}.{}", module, id), width);
    network.activation = activation;
    return network;
  };
  return {.routing = routing,
          .router = Matrix("mlp.gate", routing.experts, decoder_.hidden_size),
          .expert = expert,
          .gate_and_up_stack = prefix_ + module + ".gate_up_proj",
          .down_stack = prefix_ + module + ".down_proj"};
}

LayerSpec LayerNames::PreNormLayer(std::shared_ptr<const MixerSpec> mixer, int mixed_columns,
                                   std::shared_ptr<const FeedForwardSpec> feed_forward) const {
  const int hidden = decoder_.hidden_size;
  return {.mixer_norm = Norm("input_layernorm", hidden),
          .mixer = std::move(mixer),
          .output = Projection("self_attn.o_proj", hidden, mixed_columns),
          .feed_forward_norm = Norm("post_attention_layernorm", hidden),
          .feed_forward = std::move(feed_forward)};
}

LayerSpec LayerNames::DenseLayer(const AttentionConfig& attention) const {
  return PreNormLayer(MakeAttention(attention), attention.query.rows,
                      MakeGatedNetwork(Network("mlp", decoder_.ffn_size)));
}

}  // namespace reprise
