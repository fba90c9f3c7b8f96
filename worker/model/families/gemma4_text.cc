// Gemma 4 without its towers. Beside Gemma 3's windows and norms, its global layers have heads of
// another shape, of which a part turns and whose values may be their keys. Experts may run beside
// the dense network, each layer scales the residual stream, and the logits are capped.
#include <cmath>
#include <nlohmann/json.hpp>

#include "absl/strings/numbers.h"
#include "common/base/json_fields.h"
#include "worker/model/families/family.h"
#include "worker/model/families/rope_config.h"
#include "worker/model/families/size_limits.h"
#include "worker/model/families/standard_names.h"
#include "worker/model/layers/branches.h"

namespace reprise {
namespace {

constexpr std::string_view kGemma4Defaults = R"({
  "vocab_size": 262144, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 30,
  "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "global_head_dim": 512,
  "max_position_embeddings": 131072, "tie_word_embeddings": true, "sliding_window": 512,
  "hidden_activation": "gelu_pytorch_tanh", "hidden_size_per_layer_input": 256})";

Status RefuseOtherGemma4s(const Json& config) {
  RETURN_IF_ERROR(RefuseIfTrue(config, {"attention_bias"}));
  // The small models, E2B and E4B, have the first two. "vision" concerns only images' tokens.
  RETURN_IF_ERROR(AllowOnly(config, "hidden_size_per_layer_input", {0}));
  RETURN_IF_ERROR(AllowOnly(config, "num_kv_shared_layers", {0}));
  RETURN_IF_ERROR(AllowOnly(config, "use_bidirectional_attention", {"vision"}));
  RETURN_IF_ERROR(AllowOnly(config, "rope_scaling", {}));
  return RequireOneOf(config, "hidden_activation", {"gelu_pytorch_tanh"});
}

StatusOr<RopeConfig> ReadGemma4Rope(const Json& config, bool slides, int max_context) {
  const Json* ropes = Member(config, "rope_parameters");
  if (ropes == nullptr) {
    return slides ? RopeConfig{10'000} : RopeConfig{1'000'000, ProportionalScaling{0.25}};
  }
  const std::string_view type = slides ? "sliding_attention" : "full_attention";
  const std::string name = fmt::format("rope_parameters.{}", type);
  const Json* own = Member(*ropes, type);
  if (own == nullptr) return BadMember(name, own, "an object");
  JsonFields fields(*own, name + ".");
  RopeConfig rope{fields.RequiredNumber("rope_theta", 2, 1e15)};
  if (fields.String("rope_type") == "proportional") {
    rope.scaling = ProportionalScaling{fields.Number("partial_rotary_factor", 0, 1).value_or(1),
                                       fields.Number("factor", 1, 1e6).value_or(1)};
  } else {
    ASSIGN_OR_RETURN(rope, ReadRopeOfLayerType(*own, type, rope.theta, max_context));
  }
  RETURN_IF_ERROR(fields.status());
  return rope;
}

// Each layer's head_dim and num_key_value_heads. The published configs have keys for those of the
// global layers, and transformers writes them as per_layer_config.
StatusOr<std::vector<Json>> ReadOwnHeads(const Json& config, const std::vector<bool>& slides,
                                         bool keys_are_values) {
  const Json usual = {{"head_dim", config["head_dim"]},
                      {"num_key_value_heads", config["num_key_value_heads"]}};
  std::vector<Json> layers(slides.size(), usual);
  if (!config.contains("per_layer_config")) {
    JsonFields fields(config);
    Json global = {{"head_dim", fields.RequiredInteger("global_head_dim", 2, kMostHeadDim)}};
    const auto kv_heads = fields.Integer("num_global_key_value_heads", 1, kMostHeads);
    RETURN_IF_ERROR(fields.status());
    if (kv_heads && keys_are_values) global["num_key_value_heads"] = *kv_heads;
    for (size_t layer = 0; layer < layers.size(); ++layer) {
      if (!slides[layer]) layers[layer].update(global);
    }
    return layers;
  }
  const Json& listed = config["per_layer_config"];
  for (const auto& [key, own] : listed.items()) {
    size_t layer = 0;
    if (!absl::SimpleAtoi(key, &layer) || layer >= layers.size() || !own.is_object()) {
      return BadMember("per_layer_config", &listed, "an object with objects by layers' numbers");
    }
    for (const auto& [name, value] : own.items()) {
      if (usual.contains(name)) continue;
      return Unimplemented("{} in per_layer_config is not supported", Excerpt(&own));
    }
    layers[layer].update(own);
  }
  return layers;
}

StatusOr<std::vector<bool>> ReadSlidingLayers(const Json& config, int layers) {
  ASSIGN_OR_RETURN(std::vector<bool> slides, ReadLayerList(config, "layer_types", layers,
                                                           "sliding_attention", "full_attention"));
  for (auto layer = std::ssize(slides); layer < layers; ++layer) slides.push_back(layer % 6 != 5);
  slides.back() = false;  // As transformers has it, whatever the list says.
  return slides;
}

std::shared_ptr<const FeedForwardSpec> Gemma4Network(const DecoderConfig& decoder, int layer,
                                                     WeightFormat format) {
  GatedNetworkConfig network = LayerNames(decoder, layer, format).Network("mlp", decoder.ffn_size);
  network.activation = Activation::kGeluTanh;
  return MakeGatedNetwork(std::move(network));
}

std::shared_ptr<const FeedForwardSpec> Gemma4Branches(const DecoderConfig& decoder, int layer,
                                                      const ExpertSizes& sizes,
                                                      WeightFormat format) {
  const LayerNames names(decoder, layer, format);
  const int hidden = decoder.hidden_size;
  const Routing routing{.experts = sizes.count,
                        .chosen = sizes.chosen,
                        .renormalize = true,
                        .logit_scale = 1 / std::sqrt(static_cast<float>(hidden))};
  ExpertMixtureConfig experts =
      names.Experts(routing, sizes.ffn_size, format, "experts", Activation::kGeluTanh);
  experts.router = names.Matrix("router.proj", sizes.count, hidden);
  experts.router_norm = {names.Gain("router", hidden, "scale"), decoder.norm_epsilon};
  experts.expert_scales = names.Gain("router", sizes.count, "per_expert_scale");
  return MakeBranches(
      {{names.Norm("pre_feedforward_layernorm", hidden),
        Gemma4Network(decoder, layer, FormatBesideExperts(format)),
        names.Norm("post_feedforward_layernorm_1", hidden)},
       {names.Norm("pre_feedforward_layernorm_2", hidden), MakeExpertMixture(std::move(experts)),
        names.Norm("post_feedforward_layernorm_2", hidden)}});
}

// All but its feed-forward half.
LayerSpec Gemma4Layer(const LayerNames& names, const DecoderConfig& decoder,
                      AttentionConfig attention) {
  const int hidden = decoder.hidden_size;
  attention.score_dim = 1;
  attention.norms = {names.Norm("self_attn.q_norm", attention.shape.head_dim),
                     names.Norm("self_attn.k_norm", attention.shape.head_dim)};
  attention.value_norm_epsilon = decoder.norm_epsilon;
  return {.mixer_norm = names.Norm("input_layernorm", hidden),
          .mixer = MakeAttention(attention),
          .output = names.Projection("self_attn.o_proj", hidden, attention.query.rows),
          .mixer_result_norm = names.Norm("post_attention_layernorm", hidden),
          .feed_forward_result_norm = names.Norm("post_feedforward_layernorm", hidden),
          .stream_scale = TensorInfo{names.prefix() + "layer_scalar", TensorKind::kGain, 1, 1}};
}

}  // namespace

StatusOr<ModelSpec> ReadGemma4Text(const Json& given, WeightFormat format) {
  const Json config = WithDefaults(given, kGemma4Defaults);
  RETURN_IF_ERROR(RefuseOtherGemma4s(config));
  ASSIGN_OR_RETURN(const DecoderConfig decoder, ReadDecoderConfig(config, {}));
  ModelSpec model = ModelWithoutLayers(decoder);
  // transformers rounds this factor to the type of the weights.
  model.embedding_scale = ToFloat(ToBf16(std::sqrt(static_cast<float>(decoder.hidden_size))));
  JsonFields fields(config);
  model.logit_cap = fields.Number("final_logit_softcapping", 1e-3, 1e6);
  const int window = fields.RequiredInteger("sliding_window", 1, kMostContext);
  const bool keys_are_values = fields.Boolean("attention_k_eq_v").value_or(false);
  std::optional<ExpertSizes> experts;
  if (fields.Boolean("enable_moe_block") == true) {
    ASSIGN_OR_RETURN(experts, ReadExpertSizes(config, decoder, "num_experts", "top_k_experts"));
  }
  RETURN_IF_ERROR(fields.status());
  ASSIGN_OR_RETURN(const std::vector<bool> slides, ReadSlidingLayers(config, decoder.layers));
  ASSIGN_OR_RETURN(const std::vector<Json> own_heads,
                   ReadOwnHeads(config, slides, keys_are_values));

  for (int index = 0; index < decoder.layers; ++index) {
    ASSIGN_OR_RETURN(AttentionShape heads, ReadHeads(own_heads[index], decoder));
    if (slides[index]) heads.window = window;
    ASSIGN_OR_RETURN(const RopeConfig rope,
                     ReadGemma4Rope(config, slides[index], decoder.max_context));
    // NVIDIA's NVFP4 covers the dense networks too, where there are no experts.
    const LayerNames names(decoder, index, FormatBesideExperts(format));
    AttentionConfig attention = names.Attention(heads, rope);
    if (keys_are_values && !slides[index]) attention.value = attention.key;
    LayerSpec& layer = model.layers.emplace_back(Gemma4Layer(names, decoder, attention));
    if (experts) {
      layer.feed_forward = Gemma4Branches(decoder, index, *experts, format);
    } else {
      layer.feed_forward_norm = names.Norm("pre_feedforward_layernorm", decoder.hidden_size);
      layer.feed_forward = Gemma4Network(decoder, index, format);
    }
  }
  return model;
}

}  // namespace reprise
