#include "worker/model/families/families.h"

#include <fmt/ranges.h>
#include <algorithm>
#include <nlohmann/json.hpp>

#include "common/base/json_fields.h"
#include "common/checkpoint/safetensors.h"
#include "worker/model/families/family.h"
#include "worker/model/families/quantization_config.h"

namespace reprise {
namespace {

struct Family {
  std::string_view model_type;
  FamilyReader* read;
};

constexpr Family kFamilies[] = {
    {"llama", ReadLlama},        {"qwen2", ReadQwen2},           {"qwen3", ReadQwen3},
    {"qwen3_moe", ReadQwen3Moe}, {"glm_moe_dsa", ReadGlmMoeDsa}, {"gemma3_text", ReadGemma3Text},
};

StatusOr<FamilyReader*> FindFamily(const Json& config) {
  const std::string type = JsonFields(config).String("model_type").value_or("");
  std::vector<std::string_view> known;
  for (const Family& family : kFamilies) {
    if (family.model_type == type) return family.read;
    known.push_back(family.model_type);
  }
  return Unimplemented("model_type {} is not supported, only {}",
                       Excerpt(Member(config, "model_type")), fmt::join(known, ", "));
}

// Keys that transformers acts on for a model of any type.
Status RefuseGeneralFeatures(const Json& object) {
  JsonFields fields(object);
  if (fields.Boolean("is_causal") == false) return Unimplemented("is_causal must be true");
  for (const std::string_view key : {"per_layer_config", "configuration_files"}) {
    if (const Json* value = Member(object, key); value != nullptr && !value->empty()) {
      return Unimplemented("{} is not supported", key);
    }
  }
  if (const auto file = fields.String("transformers_weights");
      file && file != kSingleWeightsFile && file != kWeightsIndexFile) {
    return Unimplemented("transformers_weights is {}, and only {} and {} are supported",
                         Excerpt(Member(object, "transformers_weights")), kSingleWeightsFile,
                         kWeightsIndexFile);
  }
  return fields.status();
}

}  // namespace

StatusOr<ModelSpec> ReadModelSpec(const ModelFiles& files) {
  if (files.Find(kConfigFile) == nullptr) return NotFound("the model has no {}", kConfigFile);
  ASSIGN_OR_RETURN(const Json config, files.ParseObject(kConfigFile));
  const StatusOr<FamilyReader*> read = FindFamily(config);
  RETURN_IF_ERROR(WithContext(read.status(), kConfigFile));
  RETURN_IF_ERROR(WithContext(RefuseGeneralFeatures(config), kConfigFile));
  ASSIGN_OR_RETURN(const NamedFormat named, ReadNamedFormat(files));
  StatusOr<ModelSpec> spec = (*read)(config, named.format);
  RETURN_IF_ERROR(WithContext(spec.status(), kConfigFile));
  return spec;
}

Status CheckModelSpec(const ModelFiles& files) { return ReadModelSpec(files).status(); }

}  // namespace reprise
