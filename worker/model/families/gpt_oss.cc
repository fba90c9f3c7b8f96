// gpt-oss: every other layer sees a window, each head has a sink, every product has a bias, and
// the experts clamp their gate.
#include <nlohmann/json.hpp>

#include "common/base/json_fields.h"
#include "worker/model/families/family.h"
#include "worker/model/families/rope_config.h"
#include "worker/model/families/standard_names.h"

namespace reprise {
namespace {

constexpr std::string_view kGptOssDefaults = R"({
  "num_hidden_layers": 36, "num_local_experts": 128, "num_experts_per_tok": 4, "vocab_size": 201088,
  "hidden_size": 2880, "intermediate_size": 2880, "num_attention_heads": 64,
  "num_key_value_heads": 8, "head_dim": 64, "sliding_window": 128, "rope_theta": 150000})";

StatusOr<RopeConfig> ReadGptOssRope(const Json& config, int max_context) {
  if (Member(config, "rope_scaling") != nullptr || Member(config, "rope_parameters") != nullptr) {
    return ReadRope(config, max_context);
  }
  const Json usual = {{"rope_type", "yarn"},
                      {"factor", 32},
                      {"truncate", false},
                      {"original_max_position_embeddings", 4096}};
  return ReadRopeParameters(usual, "rope_parameters", config, 150'000, max_context);
}

AttentionConfig GptOssAttention(const LayerNames& names, const AttentionShape& heads,
                                const RopeConfig& rope, bool has_biases) {
  AttentionConfig attention = names.Attention(heads, rope);
  attention.sinks = names.Bias("self_attn", heads.heads, "sinks");
  if (!has_biases) return attention;
  attention.biases = {names.Bias("self_attn.q_proj", attention.query.rows),
                      names.Bias("self_attn.k_proj", attention.key.rows),
                      names.Bias("self_attn.v_proj", attention.value.rows)};
  return attention;
}

ExpertMixtureConfig GptOssExperts(const LayerNames& names, const ExpertSizes& sizes, int hidden,
                                  WeightFormat format) {
  ExpertMixtureConfig experts =
      names.Experts({.experts = sizes.count, .chosen = sizes.chosen, .renormalize = true},
                    sizes.ffn_size, format, "mlp.experts", Activation::kClampedSwish);
  experts.router = names.Matrix("mlp.router", sizes.count, hidden);
  experts.router_bias = names.Bias("mlp.router", sizes.count);
  experts.stack_order = StackOrder::kInterleaved;
  experts.biases = [=](int id) {
    const auto bias = [&](std::string_view product, int size) {
      return names.Bias(fmt::format("mlp.experts.{}.{}_proj", id, product), size);
    };
    return ExpertMixtureConfig::Biases{bias("gate", sizes.ffn_size), bias("up", sizes.ffn_size),
                                       bias("down", hidden)};
  };
  return experts;
}

}  // namespace

StatusOr<ModelSpec> ReadGptOss(const Json& given, WeightFormat format) {
  const Json config = WithDefaults(given, kGptOssDefaults);
  RETURN_IF_ERROR(RefuseOtherLayers(config, {"full_attention", "sliding_attention"}));
  // transformers has this limit whatever the config says, and OpenAI's own code follows the config.
  RETURN_IF_ERROR(AllowOnly(config, "swiglu_limit", {kGateLimit}));
  ASSIGN_OR_RETURN(const DecoderConfig decoder,
                   ReadDecoderConfig(config, {.max_context = 131'072, .norm_epsilon = 1e-5}));
  ASSIGN_OR_RETURN(AttentionShape heads, ReadHeads(config, decoder));
  ASSIGN_OR_RETURN(const RopeConfig rope, ReadGptOssRope(config, decoder.max_context));
  ASSIGN_OR_RETURN(const ExpertSizes sizes,
                   ReadExpertSizes(config, decoder, "num_local_experts", "num_experts_per_tok",
                                   "intermediate_size"));
  ASSIGN_OR_RETURN(
      const std::vector<bool> slides,
      ReadLayerList(config, "layer_types", decoder.layers, "sliding_attention", "full_attention"));
  JsonFields fields(config);
  const bool has_biases = fields.Boolean("attention_bias").value_or(true);
  RETURN_IF_ERROR(fields.status());

  ModelSpec model = ModelWithoutLayers(decoder);
  model.max_context = ContextWith(rope, decoder.max_context);
  ASSIGN_OR_RETURN(const int window, ReadWindow(config, model.max_context));
  for (int index = 0; index < decoder.layers; ++index) {
    const LayerNames names(decoder, index, FormatBesideExperts(format));
    heads.window = (slides.empty() ? index % 2 == 0 : slides[index]) ? window : kNoWindow;
    LayerSpec& layer = model.layers.emplace_back(names.PreNormLayer(
        MakeAttention(GptOssAttention(names, heads, rope, has_biases)),
        heads.heads * heads.head_dim,
        MakeExpertMixture(GptOssExperts(names, sizes, decoder.hidden_size, format))));
    if (has_biases) layer.output_bias = names.Bias("self_attn.o_proj", decoder.hidden_size);
  }
  return model;
}

}  // namespace reprise
