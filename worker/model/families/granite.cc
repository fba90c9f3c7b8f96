// Granite: a Llama with four multipliers. Granite 4's hybrid type is the same with other tensor
// names, where it has neither Mamba layers nor experts.
#include <nlohmann/json.hpp>

#include "common/base/json_fields.h"
#include "worker/model/families/family.h"
#include "worker/model/families/rope_config.h"
#include "worker/model/families/size_limits.h"
#include "worker/model/families/standard_names.h"

namespace reprise {
namespace {

// Each half of a layer adds its result times residual_multiplier. Only norms read the stream, so
// here it is kept divided by that number instead: the embedding is divided by it and the norms'
// epsilon by its square, and the halves add their results as they are.
StatusOr<ModelSpec> ReadGraniteOfType(const Json& config, WeightFormat format, bool hybrid) {
  RETURN_IF_ERROR(RefuseIfTrue(config, {"attention_bias"}));
  RETURN_IF_ERROR(RefuseOtherLayers(config, {"full_attention", "attention"}));
  ASSIGN_OR_RETURN(DecoderConfig decoder, ReadDecoderConfig(config, {.max_context = 2048}));
  ASSIGN_OR_RETURN(const AttentionShape heads, ReadHeads(config, decoder));
  ASSIGN_OR_RETURN(const RopeConfig rope, ReadRope(config, decoder.max_context));
  JsonFields fields(config);
  const auto factor = [&](const char* key) { return fields.Number(key, 1e-4, 1e4).value_or(1); };
  const double residual = factor("residual_multiplier");
  const double scores = factor("attention_multiplier");
  decoder.norm_epsilon = static_cast<float>(decoder.norm_epsilon / (residual * residual));
  const bool turns = !hybrid || fields.String("position_embedding_type") == "rope";
  const int shared_width = fields.Integer("shared_intermediate_size", 1, kMostWidth).value_or(1024);

  ModelSpec model = ModelWithoutLayers(decoder);
  model.max_context = ContextWith(rope, decoder.max_context);
  RETURN_IF_ERROR(RefuseWindows(config, model.max_context));
  model.embedding_scale = static_cast<float>(factor("embedding_multiplier") / residual);
  model.head_input_scale = static_cast<float>(1 / factor("logits_scaling"));
  RETURN_IF_ERROR(fields.status());
  for (int layer = 0; layer < decoder.layers; ++layer) {
    const LayerNames names(decoder, layer, format);
    AttentionConfig attention = names.Attention(heads, turns ? rope : NoRope());
    attention.score_dim = static_cast<float>(1 / (scores * scores));
    model.layers.push_back(names.DenseLayer(attention));
    if (!hybrid) continue;
    model.layers.back().feed_forward = MakeGatedNetwork(
        names.FusedNetwork("shared_mlp.input_linear", "shared_mlp.output_linear", shared_width));
  }
  return model;
}

}  // namespace

StatusOr<ModelSpec> ReadGranite(const Json& config, WeightFormat format) {
  return ReadGraniteOfType(config, format, /*hybrid=*/false);
}

StatusOr<ModelSpec> ReadGraniteMoeHybrid(const Json& given, WeightFormat format) {
  const Json config = WithDefaults(given, R"({"num_local_experts": 8})");
  if (const Json* experts = Member(config, "num_local_experts"); experts && *experts != 0) {
    return Unimplemented("num_local_experts is {}, and Granite is supported only without experts",
                         Excerpt(experts));
  }
  if (Member(config, "layer_types") == nullptr) {
    return Unimplemented("without layer_types all layers are Mamba, which is not supported");
  }
  return ReadGraniteOfType(config, format, /*hybrid=*/true);
}

}  // namespace reprise
