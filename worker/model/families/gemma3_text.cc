// Gemma 3 without its vision tower: most layers see a window, each half of a layer has a norm on
// both sides, and the activation is GELU.
#include <cmath>
#include <nlohmann/json.hpp>

#include "common/base/json_fields.h"
#include "worker/model/families/family.h"
#include "worker/model/families/rope_config.h"
#include "worker/model/families/size_limits.h"
#include "worker/model/families/standard_names.h"

namespace reprise {
namespace {

// transformers' defaults. Published configs leave out many keys that have them.
constexpr std::string_view kGemmaDefaults = R"({
  "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
  "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
  "max_position_embeddings": 131072, "tie_word_embeddings": true,
  "hidden_activation": "gelu_pytorch_tanh", "query_pre_attn_scalar": 256,
  "sliding_window": 4096, "sliding_window_pattern": 6,
  "rope_theta": 1000000, "rope_local_base_freq": 10000})";

constexpr const char* kSliding = "sliding_attention";
constexpr const char* kFull = "full_attention";

Status RefuseOtherGemmas(const Json& config) {
  RETURN_IF_ERROR(RefuseIfTrue(config, {"attention_bias", "use_bidirectional_attention"}));
  for (const std::string_view key : {"attn_logit_softcapping", "final_logit_softcapping"}) {
    if (Member(config, key) != nullptr) return Unimplemented("{} is not supported", key);
  }
  RETURN_IF_ERROR(RequireOneOf(config, "hidden_activation", {"gelu_pytorch_tanh"}));
  const Json* ropes = Member(config, "rope_parameters");
  if (ropes == nullptr) return OkStatus();
  for (const auto& [type, parameters] : ropes->items()) {
    if ((type == kSliding || type == kFull) && (parameters.is_object() || parameters.is_null()))
      continue;
    return BadMember("rope_parameters", ropes, "an object with an object for each type of layer");
  }
  return OkStatus();
}

// transformers 5 writes parameters for each type of layer. transformers 4 wrote each type's theta
// under `theta_key`, and rope_scaling for the full layers alone.
StatusOr<RopeConfig> ReadGemmaRope(const Json& config, std::string_view type,
                                   std::string_view theta_key, int max_context) {
  const Json* ropes = Member(config, "rope_parameters");
  const Json* own = ropes != nullptr ? Member(*ropes, type) : nullptr;
  Json parameters = own != nullptr ? *own : Json::object();
  if (const Json* scaling = Member(config, "rope_scaling"); scaling != nullptr && type == kFull) {
    if (!scaling->is_object()) return BadMember("rope_scaling", scaling, "an object");
    parameters.update(*scaling);
  }
  JsonFields fields(config);
  const double theta = fields.RequiredNumber(theta_key, 2, 1e15);
  RETURN_IF_ERROR(fields.status());
  return ReadRopeOfLayerType(parameters, type, theta, max_context);
}

LayerSpec GemmaLayer(const LayerNames& names, const DecoderConfig& decoder,
                     AttentionConfig attention) {
  const auto norm = [&](std::string_view module, int size) {
    return StoredLessOne(names.Norm(module, size));
  };
  const int hidden = decoder.hidden_size;
  attention.norms = {norm("self_attn.q_norm", attention.shape.head_dim),
                     norm("self_attn.k_norm", attention.shape.head_dim)};
  GatedNetworkConfig network = names.Network("mlp", decoder.ffn_size);
  network.activation = Activation::kGeluTanh;
  return {.mixer_norm = norm("input_layernorm", hidden),
          .mixer = MakeAttention(attention),
          .output = names.Projection("self_attn.o_proj", hidden, attention.query.rows),
          .feed_forward_norm = norm("pre_feedforward_layernorm", hidden),
          .feed_forward = MakeGatedNetwork(std::move(network)),
          .mixer_result_norm = norm("post_attention_layernorm", hidden),
          .feed_forward_result_norm = norm("post_feedforward_layernorm", hidden)};
}

}  // namespace

StatusOr<ModelSpec> ReadGemma3Text(const Json& given, WeightFormat format) {
  const Json config = WithDefaults(given, kGemmaDefaults);
  RETURN_IF_ERROR(RefuseOtherGemmas(config));
  ASSIGN_OR_RETURN(const DecoderConfig decoder, ReadDecoderConfig(config, {}));
  ASSIGN_OR_RETURN(const AttentionShape heads, ReadHeads(config, decoder));
  ASSIGN_OR_RETURN(const RopeConfig full_rope,
                   ReadGemmaRope(config, kFull, "rope_theta", decoder.max_context));
  ASSIGN_OR_RETURN(const RopeConfig sliding_rope,
                   ReadGemmaRope(config, kSliding, "rope_local_base_freq", decoder.max_context));
  ASSIGN_OR_RETURN(const std::vector<bool> listed,
                   ReadLayerList(config, "layer_types", decoder.layers, kSliding, kFull));
  JsonFields fields(config);
  const int window = fields.RequiredInteger("sliding_window", 1, kMostContext);
  const int period =
      listed.empty() ? fields.RequiredInteger("sliding_window_pattern", 1, kMostLayers) : 1;
  const double score_dim = fields.RequiredNumber("query_pre_attn_scalar", 1, kMostWidth);
  RETURN_IF_ERROR(fields.status());

  ModelSpec model = ModelWithoutLayers(decoder);
  // transformers rounds this factor to the type of the weights.
  model.embedding_scale = ToFloat(ToBf16(std::sqrt(static_cast<float>(decoder.hidden_size))));
  model.final_norm = StoredLessOne(model.final_norm);
  for (int layer = 0; layer < decoder.layers; ++layer) {
    const bool slides = listed.empty() ? (layer + 1) % period != 0 : listed[layer];
    const LayerNames names(decoder, layer, format);
    AttentionConfig attention = names.Attention(heads, slides ? sliding_rope : full_rope);
    attention.score_dim = static_cast<float>(score_dim);
    if (slides) attention.shape.window = window;
    model.layers.push_back(GemmaLayer(names, decoder, std::move(attention)));
  }
  return model;
}

}  // namespace reprise
