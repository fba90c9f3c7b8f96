// Phi-3 and Phi-4: a Llama with fused tensors, in which part of a head may turn, by LongRoPE.
#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "common/base/json_fields.h"
#include "worker/model/families/family.h"
#include "worker/model/families/rope_config.h"
#include "worker/model/families/size_limits.h"
#include "worker/model/families/standard_names.h"

namespace reprise {
namespace {

StatusOr<std::vector<double>> ReadFactors(const RopeParameters& parameters, std::string_view key,
                                          int pairs) {
  const Json* list = Member(parameters.object, key);
  const auto is_factor = [](const Json& value) {
    return value.is_number() && value >= 1e-2 && value <= 1e6;
  };
  if (list == nullptr || !list->is_array() || std::ssize(*list) != pairs ||
      !std::all_of(list->begin(), list->end(), is_factor)) {
    return BadMember(fmt::format("{}.{}", parameters.key, key), list,
                     fmt::format("a list of {} positive numbers", pairs));
  }
  return list->get<std::vector<double>>();
}

// transformers turns all of a sequence by short_factor until it outgrows the original context, and
// then all of it again by long_factor. A row's bits cannot depend on how long its sequence will
// become, so a model is served with one list or the other.
struct PhiRopes {
  RopeConfig usual;
  int max_context = 0;                 // Of `usual`.
  std::optional<RopeConfig> extended;  // For the whole context, if that is longer.
};

StatusOr<PhiRopes> ReadPhiRopes(const Json& config, int head_dim, int max_context) {
  const RopeParameters parameters = FindRopeParameters(config);
  if (!parameters.object.is_object())
    return BadMember(parameters.key, &parameters.object, "an object");
  JsonFields outer(config);
  JsonFields inner(parameters.object, fmt::format("{}.", parameters.key));
  const auto number = [&](std::string_view key, double least, double most, double fallback) {
    return inner.Number(key, least, most)
        .value_or(outer.Number(key, least, most).value_or(fallback));
  };
  RopeConfig rope{.theta = number("rope_theta", 2, 1e15, 10'000)};
  const auto turned = static_cast<int>(head_dim * number("partial_rotary_factor", 0, 1, 1));
  if (turned % 2 != 0) {
    return InvalidArgument("partial_rotary_factor turns {} elements, which make no pairs", turned);
  }
  if (turned < head_dim) rope.turned = turned;
  PhiRopes ropes{rope, max_context};

  const std::string type =
      inner.String("rope_type").value_or(inner.String("type").value_or("default"));
  if (type == "longrope" || type == "su" || type == "yarn") {  // The last two are its early names.
    const int original =
        outer.Integer("original_max_position_embeddings", 2, kMostContext).value_or(4096);
    const double stretch = inner.Number("factor", 1e-6, 1e6).value_or(1.0 * max_context / original);
    const double usual =
        stretch <= 1 ? 1 : std::sqrt(1 + NaturalLog(stretch) / NaturalLog(original));
    ASSIGN_OR_RETURN(const auto short_factors, ReadFactors(parameters, "short_factor", turned / 2));
    ASSIGN_OR_RETURN(const auto long_factors, ReadFactors(parameters, "long_factor", turned / 2));
    const double magnitude = inner.Number("attention_factor", 1e-6, 1e6).value_or(usual);
    ropes.usual.scaling = ListedScaling{short_factors, magnitude};
    if (short_factors != long_factors && original < max_context) {
      ropes.max_context = original;
      ropes.extended.emplace(rope).scaling = ListedScaling{long_factors, magnitude};
    }
  } else if (type != "default") {
    return Unimplemented(R"(the RoPE type "{}" is not supported, only default and longrope)", type);
  }
  RETURN_IF_ERROR(outer.status());
  RETURN_IF_ERROR(inner.status());
  return ropes;
}

StatusOr<std::vector<LayerSpec>> PhiLayers(const Json& config, const DecoderConfig& decoder,
                                           const RopeConfig& rope, int max_context,
                                           WeightFormat format) {
  ASSIGN_OR_RETURN(AttentionShape heads, ReadHeads(config, decoder));
  ASSIGN_OR_RETURN(heads.window, ReadWindow(config, max_context));
  const int queries = heads.heads * heads.head_dim;
  const int keys = heads.kv_heads * heads.head_dim;
  std::vector<LayerSpec> layers;
  for (int layer = 0; layer < decoder.layers; ++layer) {
    const LayerNames names(decoder, layer, format);
    const TensorInfo qkv =
        names.Projection("self_attn.qkv_proj", heads.qkv_columns(), decoder.hidden_size);
    AttentionConfig attention = names.Attention(heads, rope);
    attention.query = qkv.Part(0, queries);
    attention.key = qkv.Part(queries, keys);
    attention.value = qkv.Part(queries + keys, keys);
    layers.push_back(
        names.PreNormLayer(MakeAttention(attention), queries,
                           MakeGatedNetwork(names.FusedNetwork("mlp.gate_up_proj", "mlp.down_proj",
                                                               decoder.ffn_size))));
  }
  return layers;
}

}  // namespace

StatusOr<ModelSpec> ReadPhi3(const Json& config, WeightFormat format) {
  RETURN_IF_ERROR(RefuseIfTrue(config, {"attention_bias", "lm_head_bias"}));
  RETURN_IF_ERROR(RefuseOtherLayers(config));
  ASSIGN_OR_RETURN(const DecoderConfig decoder,
                   ReadDecoderConfig(config, {.max_context = 4096, .norm_epsilon = 1e-5}));
  ASSIGN_OR_RETURN(const AttentionShape heads, ReadHeads(config, decoder));
  ASSIGN_OR_RETURN(const PhiRopes ropes, ReadPhiRopes(config, heads.head_dim, decoder.max_context));

  ModelSpec model = ModelWithoutLayers(decoder);
  model.max_context = ropes.max_context;
  ASSIGN_OR_RETURN(model.layers,
                   PhiLayers(config, decoder, ropes.usual, ropes.max_context, format));
  if (ropes.extended) {
    ASSIGN_OR_RETURN(std::vector<LayerSpec> layers,
                     PhiLayers(config, decoder, *ropes.extended, decoder.max_context, format));
    model.extension = ModelSpec::Extension{std::move(layers), decoder.max_context};
  }
  return model;
}

}  // namespace reprise
