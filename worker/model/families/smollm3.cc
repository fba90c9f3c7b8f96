// SmolLM3: a Llama in which some layers have no RoPE.
#include <nlohmann/json.hpp>

#include "common/base/json_fields.h"
#include "worker/model/families/family.h"
#include "worker/model/families/rope_config.h"
#include "worker/model/families/size_limits.h"
#include "worker/model/families/standard_names.h"

namespace reprise {

StatusOr<ModelSpec> ReadSmolLm3(const Json& given, WeightFormat format) {
  const Json config = WithDefaults(given, R"({"num_key_value_heads": 4, "rope_theta": 2000000})");
  RETURN_IF_ERROR(RefuseIfTrue(config, {"attention_bias"}));
  RETURN_IF_ERROR(RefuseOtherLayers(config));
  ASSIGN_OR_RETURN(const DecoderConfig decoder, ReadDecoderConfig(config, {.tied_head = true}));
  ASSIGN_OR_RETURN(const AttentionShape heads, ReadHeads(config, decoder));
  ASSIGN_OR_RETURN(const RopeConfig rope, ReadRope(config, decoder.max_context));
  // Despite the key's name, 1 marks a layer that has RoPE.
  ASSIGN_OR_RETURN(const std::vector<bool> listed,
                   ReadLayerList(config, "no_rope_layers", decoder.layers, 1, 0));
  JsonFields fields(config);
  const int period = fields.Integer("no_rope_layer_interval", 1, kMostLayers).value_or(4);
  RETURN_IF_ERROR(fields.status());

  ModelSpec model = ModelWithoutLayers(decoder);
  model.max_context = ContextWith(rope, decoder.max_context);
  for (int layer = 0; layer < decoder.layers; ++layer) {
    const bool turns = listed.empty() ? (layer + 1) % period != 0 : listed[layer];
    const LayerNames names(decoder, layer, format);
    model.layers.push_back(names.DenseLayer(names.Attention(heads, turns ? rope : NoRope())));
  }
  return model;
}

}  // namespace reprise
