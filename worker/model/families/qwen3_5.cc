// Qwen3-Next, and Qwen3.5 with its successors: most layers are Gated DeltaNet, the others are
// attention with a gate on its result, and a mixture of experts has a shared one with a gate too.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/json_fields.h"
#include "worker/model/families/family.h"
#include "worker/model/families/rope_config.h"
#include "worker/model/families/size_limits.h"
#include "worker/model/families/standard_names.h"
#include "worker/model/layers/delta_net.h"
#include "worker/model/layers/mtp_head.h"
#include "worker/model/layers/weighed_network.h"

namespace reprise {
namespace {

// transformers' defaults, where all three types agree.
constexpr std::string_view kHybridDefaults = R"({
  "head_dim": 256, "partial_rotary_factor": 0.25, "full_attention_interval": 4,
  "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
  "linear_num_key_heads": 16, "linear_num_value_heads": 32,
  "shared_expert_intermediate_size": 512})";

constexpr const char* kLinearLayer = "linear_attention";
constexpr const char* kAttentionLayer = "full_attention";
// Within these, a key head's state in all layers takes less than 2 GiB.
constexpr int kMostLinearDim = 256;
constexpr int kMostLinearGroup = 7;

struct HybridExperts {
  Routing routing;
  int width = 0;
  int shared_width = 0;
};

// What all layers have in common.
struct Hybrid {
  DecoderConfig decoder;
  AttentionShape heads;
  RopeConfig rope;
  DeltaShape delta;
  std::vector<bool> linear;  // By layer.
  // Qwen3-Next stores a linear layer's projections key head by key head.
  bool interleaved = false;
  WeightFormat format = WeightFormat::kBf16;
  std::optional<HybridExperts> experts;
};

StatusOr<DeltaShape> ReadDeltaShape(const Json& config) {
  JsonFields fields(config);
  const int taps = fields.RequiredInteger("linear_conv_kernel_dim", 1, kMostWidth);
  const int value_heads = fields.RequiredInteger("linear_num_value_heads", 1, kMostHeads);
  DeltaShape shape{.key_heads = fields.RequiredInteger("linear_num_key_heads", 1, kMostHeads),
                   .key_dim = fields.RequiredInteger("linear_key_head_dim", 1, kMostLinearDim),
                   .value_dim = fields.RequiredInteger("linear_value_head_dim", 1, kMostLinearDim)};
  RETURN_IF_ERROR(fields.status());
  if (taps != kConvolutionTaps) {
    return Unimplemented("linear_conv_kernel_dim {} is not supported, only {}", taps,
                         kConvolutionTaps);
  }
  shape.group = value_heads / shape.key_heads;
  if (value_heads % shape.key_heads != 0 || shape.group > kMostLinearGroup) {
    return InvalidArgument(
        "linear_num_value_heads is {}, and must be 1 to {} times linear_num_key_heads, {}",
        value_heads, kMostLinearGroup, shape.key_heads);
  }
  if (shape.key_dim % DeltaShape::kColumnMultiple != 0 ||
      shape.value_dim % DeltaShape::kColumnMultiple != 0) {
    return Unimplemented(
        "linear_key_head_dim and linear_value_head_dim are {} and {}, and must be multiples of {}",
        shape.key_dim, shape.value_dim, DeltaShape::kColumnMultiple);
  }
  return shape;
}

StatusOr<std::vector<bool>> ReadLinearLayers(const Json& config, int layers) {
  ASSIGN_OR_RETURN(std::vector<bool> linear,
                   ReadLayerList(config, "layer_types", layers, kLinearLayer, kAttentionLayer));
  if (linear.empty()) {
    JsonFields fields(config);
    const int interval = fields.RequiredInteger("full_attention_interval", 1, kMostLayers);
    RETURN_IF_ERROR(fields.status());
    for (int layer = 1; layer <= layers; ++layer) linear.push_back(layer % interval != 0);
  }
  if (std::count(linear.begin(), linear.end(), true) == layers) {
    return Unimplemented("a model with no {} in its layer_types is not supported", kAttentionLayer);
  }
  return linear;
}

// Text has one position where images have three, so mrope_section changes nothing.
StatusOr<Hybrid> ReadHybrid(const Json& config, WeightFormat format) {
  RETURN_IF_ERROR(RefuseIfTrue(config, {"attention_bias"}));
  RETURN_IF_ERROR(RefuseOtherLayers(config, {kLinearLayer, kAttentionLayer}));
  JsonFields fields(config);
  if (fields.Boolean("attn_output_gate") == false) {
    return Unimplemented("attn_output_gate must be true");
  }
  if (const std::string gate = fields.String("output_gate_type").value_or("silu");
      gate != "silu" && gate != "swish") {
    return Unimplemented("output_gate_type \"{}\" is not supported, only \"silu\"", gate);
  }
  RETURN_IF_ERROR(fields.status());
  Hybrid hybrid{.format = format};
  ASSIGN_OR_RETURN(hybrid.decoder, ReadDecoderConfig(config, {}));
  ASSIGN_OR_RETURN(hybrid.heads, ReadHeads(config, hybrid.decoder));
  ASSIGN_OR_RETURN(hybrid.rope,
                   ReadPartialRope(config, hybrid.heads.head_dim, hybrid.decoder.max_context));
  ASSIGN_OR_RETURN(hybrid.delta, ReadDeltaShape(config));
  ASSIGN_OR_RETURN(hybrid.linear, ReadLinearLayers(config, hybrid.decoder.layers));
  return hybrid;
}

StatusOr<HybridExperts> ReadHybridExperts(const Json& config, const DecoderConfig& decoder) {
  ASSIGN_OR_RETURN(const ExpertSizes sizes, ReadExpertSizes(config, decoder, "num_experts"));
  JsonFields fields(config);
  const int shared = fields.RequiredInteger("shared_expert_intermediate_size", 1, kMostInnerWidth);
  RETURN_IF_ERROR(fields.status());
  return HybridExperts{{.experts = sizes.count, .chosen = sizes.chosen, .renormalize = true},
                       sizes.ffn_size,
                       shared};
}

DeltaNetConfig DeltaNetOf(const Hybrid& hybrid, const LayerNames& names) {
  const auto [key_heads, group, key_dim, value_dim] = hybrid.delta;
  const int hidden = hybrid.decoder.hidden_size;
  const int channels = key_heads * hybrid.delta.channels();
  const int values = hybrid.delta.values();
  DeltaNetConfig net{.shape = hybrid.delta,
                     .taps = names.Matrix("linear_attn.conv1d", channels, kConvolutionTaps),
                     .log_rates = names.Bias("linear_attn", key_heads * group, "A_log"),
                     .rate_biases = names.Bias("linear_attn", key_heads * group, "dt_bias"),
                     .norm = names.Norm("linear_attn.norm", value_dim)};
  net.taps.kind = TensorKind::kFilters;
  if (hybrid.interleaved) {
    const int stride = hybrid.delta.channels() + values;
    const TensorInfo all = names.Projection("linear_attn.in_proj_qkvz", key_heads * stride, hidden);
    const TensorInfo rates = names.Matrix("linear_attn.in_proj_ba", 2 * key_heads * group, hidden);
    net.query = {all, 0, stride};
    net.key = {all, key_dim, stride};
    net.value = {all, 2 * key_dim, stride};
    net.gate = {all, 2 * key_dim + values, stride};
    net.b = {rates, 0, 2 * group};
    net.a = {rates, group, 2 * group};
    return net;
  }
  const TensorInfo all = names.Projection("linear_attn.in_proj_qkv", channels, hidden);
  net.query = {all, 0, key_dim};
  net.key = {all, key_heads * key_dim, key_dim};
  net.value = {all, 2 * key_heads * key_dim, values};
  net.gate = {names.Projection("linear_attn.in_proj_z", key_heads * values, hidden), 0, values};
  net.b = {names.Matrix("linear_attn.in_proj_b", key_heads * group, hidden), 0, group};
  net.a = {names.Matrix("linear_attn.in_proj_a", key_heads * group, hidden), 0, group};
  return net;
}

AttentionConfig GatedAttentionOf(const Hybrid& hybrid, const LayerNames& names) {
  AttentionConfig attention = names.Attention(hybrid.heads, hybrid.rope);
  attention.query.rows *= 2;
  attention.gated = true;
  attention.norms = {StoredLessOne(names.Norm("self_attn.q_norm", hybrid.heads.head_dim)),
                     StoredLessOne(names.Norm("self_attn.k_norm", hybrid.heads.head_dim))};
  return attention;
}

std::shared_ptr<const FeedForwardSpec> NetworkOf(const Hybrid& hybrid, const LayerNames& names,
                                                 bool sparse) {
  if (!sparse) return MakeGatedNetwork(names.Network("mlp", hybrid.decoder.ffn_size));
  const HybridExperts& experts = *hybrid.experts;
  ExpertMixtureConfig mixture = names.Experts(experts.routing, experts.width, hybrid.format);
  mixture.shared = MakeWeighedNetwork(
      names.Matrix("mlp.shared_expert_gate", 1, hybrid.decoder.hidden_size),
      MakeGatedNetwork(names.Network("mlp.shared_expert", experts.shared_width)));
  return MakeExpertMixture(std::move(mixture));
}

LayerSpec HybridLayer(const Hybrid& hybrid, const LayerNames& names, bool linear, bool sparse) {
  const DeltaShape& delta = hybrid.delta;
  const int columns = linear ? delta.key_heads * delta.group * delta.value_dim
                             : hybrid.heads.heads * hybrid.heads.head_dim;
  LayerSpec layer = names.PreNormLayer(linear ? MakeDeltaNet(DeltaNetOf(hybrid, names))
                                              : MakeAttention(GatedAttentionOf(hybrid, names)),
                                       columns, NetworkOf(hybrid, names, sparse));
  if (linear) {
    layer.output = names.Projection("linear_attn.out_proj", hybrid.decoder.hidden_size, columns);
  }
  layer.mixer_norm = StoredLessOne(*layer.mixer_norm);
  layer.feed_forward_norm = StoredLessOne(*layer.feed_forward_norm);
  return layer;
}

std::shared_ptr<const DraftHeadSpec> HybridMtpHead(Hybrid hybrid, WeightFormat format) {
  hybrid.heads.first_key = 1;
  const int hidden = hybrid.decoder.hidden_size;
  const LayerNames names(hybrid.decoder, "mtp.", format);
  const auto norm = [&](std::string_view module) {
    return StoredLessOne(names.Norm(module, hidden));
  };
  return MakeMtpHead(
      {.prefix = names.prefix(),
       .embedding_norm = norm("pre_fc_norm_embedding"),
       .state_norm = norm("pre_fc_norm_hidden"),
       .input = names.Matrix("fc", hidden, 2 * hidden),
       .layer = HybridLayer(hybrid, LayerNames(hybrid.decoder, "mtp.layers.0.", format),
                            /*linear=*/false, hybrid.experts.has_value()),
       .final_norm = norm("norm")});
}

// `sparse` says which layers have experts.
StatusOr<ModelSpec> HybridModel(const Json& config, const Hybrid& hybrid,
                                const std::vector<bool>& sparse) {
  const WeightFormat format = hybrid.experts ? FormatBesideExperts(hybrid.format) : hybrid.format;
  ModelSpec model = ModelWithoutLayers(hybrid.decoder);
  model.max_context = ContextWith(hybrid.rope, hybrid.decoder.max_context);
  model.final_norm = StoredLessOne(model.final_norm);
  for (int layer = 0; layer < hybrid.decoder.layers; ++layer) {
    model.layers.push_back(HybridLayer(hybrid, LayerNames(hybrid.decoder, layer, format),
                                       hybrid.linear[layer], sparse[layer]));
  }
  model.draft_head = HybridMtpHead(hybrid, format);
  // Qwen3-Next has the head, and no key that says so.
  JsonFields fields(config);
  model.announces_draft_head =
      fields.Integer("mtp_num_hidden_layers", 0, kMostLayers).value_or(hybrid.interleaved) > 0 &&
      fields.Boolean("mtp_use_dedicated_embeddings") != true;
  RETURN_IF_ERROR(fields.status());
  return model;
}

}  // namespace

StatusOr<ModelSpec> ReadQwen35Text(const Json& given, WeightFormat format) {
  const Json config = WithDefaults(given, kHybridDefaults);
  ASSIGN_OR_RETURN(const Hybrid hybrid, ReadHybrid(config, format));
  return HybridModel(config, hybrid, std::vector(hybrid.decoder.layers, false));
}

StatusOr<ModelSpec> ReadQwen35MoeText(const Json& given, WeightFormat format) {
  Json config = WithDefaults(given, kHybridDefaults);
  config["intermediate_size"] = 1;  // It has no dense layers.
  ASSIGN_OR_RETURN(Hybrid hybrid, ReadHybrid(config, format));
  ASSIGN_OR_RETURN(hybrid.experts, ReadHybridExperts(config, hybrid.decoder));
  return HybridModel(config, hybrid, std::vector(hybrid.decoder.layers, true));
}

StatusOr<ModelSpec> ReadQwen3Next(const Json& given, WeightFormat format) {
  const Json config = WithDefaults(given, kHybridDefaults);
  ASSIGN_OR_RETURN(Hybrid hybrid, ReadHybrid(config, format));
  ASSIGN_OR_RETURN(hybrid.experts, ReadHybridExperts(config, hybrid.decoder));
  ASSIGN_OR_RETURN(const std::vector<bool> sparse, ReadSparseLayers(config, hybrid.decoder.layers));
  JsonFields fields(config);
  hybrid.experts->routing.renormalize = fields.Boolean("norm_topk_prob").value_or(true);
  RETURN_IF_ERROR(fields.status());
  hybrid.interleaved = true;
  return HybridModel(config, hybrid, sparse);
}

}  // namespace reprise
