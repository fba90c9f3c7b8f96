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
  // For a type with a tower for images: the model_type that its text_config must have.
  std::string_view text_type;
  bool reads_per_layer_config = false;
  bool ties_head = true;  // For a type with a tower, unless its config says.
};

constexpr Family kFamilies[] = {
    {"deepseek_v3", ReadDeepSeekV3},
    {"deepseek_v32", ReadDeepSeekV32},
    {"gemma3", ReadGemma3Text, "gemma3_text"},
    {"gemma3_text", ReadGemma3Text},
    {"gemma4", ReadGemma4Text, "gemma4_text", true},
    {"gemma4_text", ReadGemma4Text, {}, true},
    {"glm_moe_dsa", ReadGlmMoeDsa},
    {"gpt_oss", ReadGptOss},
    {"granite", ReadGranite},
    {"granitemoehybrid", ReadGraniteMoeHybrid},
    {"kimi_k2", ReadDeepSeekV3},
    {"llama", ReadLlama},
    {"ministral", ReadMistral},
    {"mistral", ReadMistral},
    {"mistral3", ReadMistral, "mistral"},
    {"olmo2", ReadOlmo2},
    {"phi3", ReadPhi3},
    {"qwen2", ReadQwen2},
    {"qwen3", ReadQwen3},
    {.model_type = "qwen3_5",
     .read = ReadQwen35Text,
     .text_type = "qwen3_5_text",
     .ties_head = false},
    {.model_type = "qwen3_5_moe",
     .read = ReadQwen35MoeText,
     .text_type = "qwen3_5_moe_text",
     .ties_head = false},
    {"qwen3_5_moe_text", ReadQwen35MoeText},
    {"qwen3_5_text", ReadQwen35Text},
    {"qwen3_moe", ReadQwen3Moe},
    {"qwen3_next", ReadQwen3Next},
    {"smollm3", ReadSmolLm3},
};

StatusOr<Family> FindFamily(const Json& config) {
  const std::string type = JsonFields(config).String("model_type").value_or("");
  std::vector<std::string_view> known;
  for (const Family& family : kFamilies) {
    if (family.model_type == type) return family;
    known.push_back(family.model_type);
  }
  return Unimplemented("model_type {} is not supported, only {}",
                       Excerpt(Member(config, "model_type")), fmt::join(known, ", "));
}

// Keys that transformers acts on for a model of any type.
Status RefuseGeneralFeatures(const Json& object, bool reads_per_layer_config) {
  JsonFields fields(object);
  if (fields.Boolean("is_causal") == false) return Unimplemented("is_causal must be true");
  for (const std::string_view key : {"per_layer_config", "configuration_files"}) {
    if (key == "per_layer_config" && reads_per_layer_config) continue;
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

// The text model of a checkpoint with towers. The outer config says whether its head is tied.
StatusOr<ModelSpec> ReadTextModel(const Family& family, const Json& outer, WeightFormat format) {
  const Json* config = Member(outer, "text_config");
  if (config == nullptr || !config->is_object())
    return BadMember("text_config", config, "an object");
  if (const Json* type = Member(*config, "model_type"); type && *type != family.text_type) {
    return Unimplemented("text_config.model_type {} is not supported, only {}", Excerpt(type),
                         family.text_type);
  }
  RETURN_IF_ERROR(
      WithContext(RefuseGeneralFeatures(*config, family.reads_per_layer_config), "text_config"));
  StatusOr<ModelSpec> spec = family.read(*config, format);
  RETURN_IF_ERROR(WithContext(spec.status(), "text_config"));
  JsonFields fields(outer);
  spec->tied_head = fields.Boolean("tie_word_embeddings").value_or(family.ties_head);
  spec->has_towers = true;
  RETURN_IF_ERROR(fields.status());
  return spec;
}

StatusOr<ModelSpec> ReadConfig(const Json& config, WeightFormat format) {
  ASSIGN_OR_RETURN(const Family family, FindFamily(config));
  RETURN_IF_ERROR(
      RefuseGeneralFeatures(config, family.reads_per_layer_config && family.text_type.empty()));
  return family.text_type.empty() ? family.read(config, format)
                                  : ReadTextModel(family, config, format);
}

}  // namespace

StatusOr<ModelSpec> ReadModelSpec(const ModelFiles& files, WeightFormat format) {
  if (files.Find(kConfigFile) == nullptr) return NotFound("the model has no {}", kConfigFile);
  ASSIGN_OR_RETURN(const Json config, files.ParseObject(kConfigFile));
  StatusOr<ModelSpec> spec = ReadConfig(config, format);
  RETURN_IF_ERROR(WithContext(spec.status(), kConfigFile));
  return spec;
}

StatusOr<ModelSpec> ReadModelSpec(const ModelFiles& files) {
  ASSIGN_OR_RETURN(const NamedFormat named, ReadNamedFormat(files));
  return ReadModelSpec(files, named.format);
}

Status CheckModelSpec(const ModelFiles& files) { return ReadModelSpec(files).status(); }

}  // namespace reprise
