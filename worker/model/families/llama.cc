// Llama 3 and the models of its shape, such as SmolLM2.
#include "worker/model/families/llama.h"

#include <nlohmann/json.hpp>

#include "worker/model/families/family.h"
#include "worker/model/families/rope_config.h"

namespace reprise {

StatusOr<ModelSpec> ReadLlamaLike(
    const Json& config, WeightFormat format, const DecoderDefaults& defaults,
    absl::FunctionRef<LayerSpec(const LayerNames&, AttentionConfig)> make_layer) {
  RETURN_IF_ERROR(RefuseIfTrue(config, {"attention_bias"}));
  RETURN_IF_ERROR(RefuseOtherLayers(config));
  ASSIGN_OR_RETURN(const DecoderConfig decoder, ReadDecoderConfig(config, defaults));
  ASSIGN_OR_RETURN(const AttentionShape heads, ReadHeads(config, decoder));
  ASSIGN_OR_RETURN(const RopeConfig rope, ReadRope(config, decoder.max_context));

  ModelSpec model = ModelWithoutLayers(decoder);
  model.max_context = ContextWith(rope, decoder.max_context);
  RETURN_IF_ERROR(RefuseWindows(config, model.max_context));
  for (int layer = 0; layer < decoder.layers; ++layer) {
    const LayerNames names(decoder, layer, format);
    model.layers.push_back(make_layer(names, names.Attention(heads, rope)));
  }
  return model;
}

StatusOr<ModelSpec> ReadLlama(const Json& config, WeightFormat format) {
  return ReadLlamaLike(config, format, {.max_context = 2048},
                       [](const LayerNames& names, const AttentionConfig& attention) {
                         return names.DenseLayer(attention);
                       });
}

}  // namespace reprise
