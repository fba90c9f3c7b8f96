// Qwen2 and Qwen2.5: a Llama with biases on its queries, keys and values.
#include "worker/model/families/family.h"
#include "worker/model/families/rope_config.h"
#include "worker/model/families/standard_names.h"

namespace reprise {

// It has those biases whatever attention_bias says.
StatusOr<ModelSpec> ReadQwen2(const Json& config, WeightFormat format) {
  RETURN_IF_ERROR(RefuseOtherLayers(config));
  ASSIGN_OR_RETURN(const DecoderConfig decoder, ReadDecoderConfig(config, {}));
  ASSIGN_OR_RETURN(const AttentionShape heads, ReadHeads(config, decoder));
  ASSIGN_OR_RETURN(const RopeConfig rope, ReadRope(config, decoder.max_context));

  ModelSpec model = ModelWithoutLayers(decoder);
  model.max_context = ContextWith(rope, decoder.max_context);
  for (int layer = 0; layer < decoder.layers; ++layer) {
    const LayerNames names(decoder, layer, format);
    AttentionConfig attention = names.Attention(heads, rope);
    attention.biases = {names.Bias("self_attn.q_proj", attention.query.rows),
                        names.Bias("self_attn.k_proj", attention.key.rows),
                        names.Bias("self_attn.v_proj", attention.value.rows)};
    model.layers.push_back(names.DenseLayer(attention));
  }
  return model;
}

}  // namespace reprise
