// GLM-5: latent attention over selected keys, in which layers may share a selection.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "common/base/json_fields.h"
#include "worker/model/families/family.h"
#include "worker/model/families/latent_decoder.h"
#include "worker/model/families/rope_config.h"
#include "worker/model/families/size_limits.h"

namespace reprise {
namespace {

// Three spellings, in transformers' order of precedence.
StatusOr<std::vector<bool>> ReadIndexedLayers(const Json& config, JsonFields& fields, int layers) {
  if (Member(config, "indexer_types") != nullptr) {
    return ReadLayerList(config, "indexer_types", layers, "full", "shared");
  }
  std::vector<bool> indexed;
  if (const Json* pattern = Member(config, "index_topk_pattern")) {
    if (!pattern->is_string())
      return ReadLayerList(config, "index_topk_pattern", layers, "full", "shared");
    const auto& letters = pattern->get_ref<const std::string&>();
    if (std::ssize(letters) < layers || letters.find_first_not_of("FS") != std::string::npos) {
      return BadMember("index_topk_pattern", pattern, "an F or an S for each layer");
    }
    for (int layer = 0; layer < layers; ++layer) indexed.push_back(letters[layer] == 'F');
    return indexed;
  }
  const int period = std::max(1, fields.Integer("index_topk_freq", 0, kMostInnerWidth).value_or(1));
  const int offset = fields.Integer("index_skip_topk_offset", 0, kMostInnerWidth).value_or(2);
  for (int layer = 0; layer < layers; ++layer) {
    indexed.push_back(std::max(layer - offset + 1, 0) % period == 0);
  }
  return indexed;
}

}  // namespace

StatusOr<ModelSpec> ReadGlmMoeDsa(const Json& config, WeightFormat format) {
  // transformers writes the second name from version 5.18 on.
  RETURN_IF_ERROR(RefuseOtherLayers(config, {"deepseek_sparse_attention", "indexed_attention"}));
  ASSIGN_OR_RETURN(LatentDecoder glm, ReadLatentDecoder(config, {.norm_epsilon = 1e-5}));
  RETURN_IF_ERROR(ReadIndexerShape(config, glm.latent));
  ASSIGN_OR_RETURN(glm.rope, ReadRope(config, glm.decoder.max_context));
  JsonFields fields(config);
  if (fields.Boolean("indexer_rope_interleave") == false) {
    return Unimplemented("indexer_rope_interleave must be true");
  }
  ASSIGN_OR_RETURN(glm.indexed, ReadIndexedLayers(config, fields, glm.decoder.layers));
  RETURN_IF_ERROR(fields.status());
  if (!glm.indexed.front()) {
    return InvalidArgument(
        "the first layer shares an indexer, and has no layer below to share with");
  }
  return MakeLatentModel(glm, format);
}

}  // namespace reprise
