// Llama 3 and the models of its shape, such as SmolLM2.
#include <nlohmann/json.hpp>

#include "common/base/json_fields.h"
#include "worker/model/families/family.h"
#include "worker/model/families/rope_config.h"
#include "worker/model/families/standard_names.h"

namespace reprise {
namespace {

// Where the config does not list its layers' types, transformers' cache keeps only a window.
Status RefuseWindows(const Json& config, int max_context) {
  if (Member(config, "layer_types") != nullptr) return OkStatus();
  for (const std::string_view key : {"sliding_window", "attention_chunk_size"}) {
    const Json* size = Member(config, key);
    if (size != nullptr && size->is_number() && *size > 0 && *size < max_context) {
      return Unimplemented("{} is {}, and windows are not supported", key, Excerpt(size));
    }
  }
  return OkStatus();
}

}  // namespace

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
