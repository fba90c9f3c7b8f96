// OLMo 2: each half of a layer has a norm of its result and none of its input, and the queries and
// the keys are normalised across their heads.
#include <nlohmann/json.hpp>

#include "worker/model/families/family.h"
#include "worker/model/families/rope_config.h"
#include "worker/model/families/standard_names.h"

namespace reprise {

StatusOr<ModelSpec> ReadOlmo2(const Json& config, WeightFormat format) {
  RETURN_IF_ERROR(RefuseIfTrue(config, {"attention_bias"}));
  RETURN_IF_ERROR(RefuseOtherLayers(config));
  ASSIGN_OR_RETURN(const DecoderConfig decoder,
                   ReadDecoderConfig(config, {.max_context = 2048, .norm_epsilon = 1e-5}));
  ASSIGN_OR_RETURN(const AttentionShape heads, ReadHeads(config, decoder));
  ASSIGN_OR_RETURN(const RopeConfig rope, ReadRope(config, decoder.max_context));

  ModelSpec model = ModelWithoutLayers(decoder);
  model.max_context = ContextWith(rope, decoder.max_context);
  RETURN_IF_ERROR(RefuseWindows(config, model.max_context));
  for (int index = 0; index < decoder.layers; ++index) {
    const LayerNames names(decoder, index, format);
    AttentionConfig attention = names.Attention(heads, rope);
    attention.norms_across_heads = {names.Norm("self_attn.q_norm", attention.query.rows),
                                    names.Norm("self_attn.k_norm", attention.key.rows)};
    LayerSpec& layer = model.layers.emplace_back(names.DenseLayer(attention));
    layer.mixer_norm = layer.feed_forward_norm = std::nullopt;
    layer.mixer_result_norm = names.Norm("post_attention_layernorm", decoder.hidden_size);
    layer.feed_forward_result_norm = names.Norm("post_feedforward_layernorm", decoder.hidden_size);
  }
  return model;
}

}  // namespace reprise
