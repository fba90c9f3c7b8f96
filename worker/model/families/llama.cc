// Llama 3 and the models of its shape, such as SmolLM2.
#include <nlohmann/json.hpp>

#include "worker/model/families/family.h"
#include "worker/model/families/rope_config.h"
#include "worker/model/families/standard_names.h"

namespace reprise {

StatusOr<ModelSpec> ReadLlama(const Json& config, WeightFormat format) {
  RETURN_IF_ERROR(RefuseIfTrue(config, {"attention_bias"}));
  RETURN_IF_ERROR(RefuseOtherLayers(config));
  ASSIGN_OR_RETURN(const DecoderConfig decoder, ReadDecoderConfig(config, {.max_context = 2048}));
  ASSIGN_OR_RETURN(const AttentionShape heads, ReadHeads(config, decoder));
  ASSIGN_OR_RETURN(const RopeConfig rope, ReadRope(config, decoder.max_context));

  ModelSpec model = ModelWithoutLayers(decoder);
  model.max_context = ContextWith(rope, decoder.max_context);
  RETURN_IF_ERROR(RefuseWindows(config, model.max_context));
  for (int layer = 0; layer < decoder.layers; ++layer) {
    const LayerNames names(decoder, layer, format);
    model.layers.push_back(names.DenseLayer(names.Attention(heads, rope)));
  }
  return model;
}

}  // namespace reprise
