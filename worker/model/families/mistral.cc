// Mistral: a Llama whose layers may see a window. In Ministral, layer_types says which of them do.
#include <nlohmann/json.hpp>

#include "worker/model/families/family.h"
#include "worker/model/families/rope_config.h"
#include "worker/model/families/standard_names.h"

namespace reprise {

StatusOr<ModelSpec> ReadMistral(const Json& given, WeightFormat format) {
  const Json config = WithDefaults(given, R"({"num_key_value_heads": 8, "sliding_window": 4096})");
  RETURN_IF_ERROR(RefuseIfTrue(config, {"attention_bias"}));
  RETURN_IF_ERROR(RefuseOtherLayers(config, {"full_attention", "sliding_attention"}));
  ASSIGN_OR_RETURN(const DecoderConfig decoder, ReadDecoderConfig(config, {.max_context = 131072}));
  ASSIGN_OR_RETURN(const AttentionShape heads, ReadHeads(config, decoder));
  ASSIGN_OR_RETURN(const RopeConfig rope, ReadRope(config, decoder.max_context));
  ASSIGN_OR_RETURN(
      const std::vector<bool> slides,
      ReadLayerList(config, "layer_types", decoder.layers, "sliding_attention", "full_attention"));

  ModelSpec model = ModelWithoutLayers(decoder);
  model.max_context = ContextWith(rope, decoder.max_context);
  ASSIGN_OR_RETURN(const int window, ReadWindow(config, model.max_context));
  for (int layer = 0; layer < decoder.layers; ++layer) {
    const LayerNames names(decoder, layer, format);
    AttentionConfig attention = names.Attention(heads, rope);
    if (slides.empty() || slides[layer]) attention.shape.window = window;
    model.layers.push_back(names.DenseLayer(attention));
  }
  return model;
}

}  // namespace reprise
