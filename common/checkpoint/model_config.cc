#include "common/checkpoint/model_config.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "common/base/json_fields.h"
#include "common/checkpoint/optional_config.h"
#include "common/checkpoint/safetensors.h"

namespace reprise {
namespace {

// Far beyond any real model, and small enough that no product of sizes overflows.
constexpr int kMostLayers = 1 << 10;
constexpr int kMostHeads = 1 << 10;
constexpr int kMostHeadDim = 1 << 10;
constexpr int kMostWidth = 1 << 20;
constexpr int kMostContext = 1 << 24;
constexpr double kMostFactor = 1e6;

Status RefuseUnsupportedFeatures(const Json& object) {
  JsonFields fields(object);
  for (const std::string_view feature :
       {"attention_bias", "mlp_bias", "use_sliding_window", "rope_interleaved"}) {
    // Qwen2 ignores the first: it always has biases, though none on the output projection.
    if (feature == "attention_bias" && fields.String("model_type") == "qwen2") continue;
    if (fields.Boolean(feature) == true) return Unimplemented("{} is not supported", feature);
  }
  if (const std::string activation = fields.String("hidden_act").value_or("silu");
      activation != "silu" && activation != "swish") {
    return Unimplemented("hidden_act \"{}\" is not supported, only \"silu\"", activation);
  }
  if (const Json* layer_types = Member(object, "layer_types")) {
    for (const Json& type : *layer_types) {
      if (type != (fields.String("model_type") == kGlmType ? "deepseek_sparse_attention"
                                                           : "full_attention")) {
        return Unimplemented("{} in layer_types is not supported", Excerpt(&type));
      }
    }
  }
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

// Where a Llama's config does not list its layers' types, transformers' cache keeps only a window.
Status RefuseWindows(const Json& object, const ModelConfig& config) {
  if (config.model_type != "llama" || Member(object, "layer_types") != nullptr) return OkStatus();
  for (const std::string_view key : {"sliding_window", "attention_chunk_size"}) {
    const Json* size = Member(object, key);
    if (size != nullptr && size->is_number() && *size > 0 && *size < config.max_context) {
      return Unimplemented("{} is {}, and windows are not supported", key, Excerpt(size));
    }
  }
  return OkStatus();
}

StatusOr<Llama3Scaling> ReadLlama3Scaling(JsonFields& fields, int original_context) {
  const Llama3Scaling scaling{
      .factor = fields.RequiredNumber("factor", 1, kMostFactor),
      .low_frequency_factor = fields.RequiredNumber("low_freq_factor", 1e-6, kMostFactor),
      .high_frequency_factor = fields.RequiredNumber("high_freq_factor", 1e-6, kMostFactor),
      .original_context = original_context};
  RETURN_IF_ERROR(fields.status());
  if (scaling.high_frequency_factor < scaling.low_frequency_factor) {
    return InvalidArgument("high_freq_factor is {}, below low_freq_factor, {}",
                           scaling.high_frequency_factor, scaling.low_frequency_factor);
  }
  return scaling;
}

StatusOr<YarnScaling> ReadYarnScaling(JsonFields& fields, int original_context) {
  if (fields.Number("mscale_all_dim", 0, kMostFactor).value_or(0) != 0) {
    return Unimplemented("YaRN with mscale_all_dim is not supported");
  }
  return YarnScaling{.factor = fields.RequiredNumber("factor", 1, kMostFactor),
                     .original_context = original_context,
                     .beta_fast = fields.Number("beta_fast", 1e-6, kMostFactor).value_or(32),
                     .beta_slow = fields.Number("beta_slow", 1e-6, kMostFactor).value_or(1),
                     .truncate = fields.Boolean("truncate").value_or(true),
                     .attention_factor = fields.Number("attention_factor", 1e-6, kMostFactor)};
}

// transformers 4 writes rope_theta beside rope_scaling, and transformers 5 puts both in
// rope_parameters. Where a file mixes them, this follows transformers 5.
StatusOr<RopeConfig> ReadRope(const Json& object, int max_context) {
  const Json* scaling = Member(object, "rope_scaling");
  const char* const name =
      scaling != nullptr && !scaling->empty() ? "rope_scaling" : "rope_parameters";
  const Json none = Json::object();
  const Json& parameters = Member(object, name) != nullptr ? object[name] : none;
  if (!parameters.is_object()) {
    return InvalidArgument("{} is {}, and must be an object", name, Excerpt(&parameters));
  }
  JsonFields outer(object);
  JsonFields inner(parameters, fmt::format("{}.", name));
  const auto number = [&](std::string_view field, double least, double most, double fallback) {
    return inner.Number(field, least, most)
        .value_or(outer.Number(field, least, most).value_or(fallback));
  };

  // The default is for files that predate the field. It must not hide a value that was passed over.
  if (Member(object, "rope_parameters") != nullptr && Member(object, "rope_theta") == nullptr &&
      Member(parameters, "rope_theta") == nullptr) {
    return InvalidArgument("{}.rope_theta is missing", name);
  }
  RopeConfig rope{.theta = number("rope_theta", 2, 1e15, 10'000)};
  if (const double share = number("partial_rotary_factor", 0, 1, 1); share != 1) {
    return Unimplemented("partial_rotary_factor {} is not supported", share);
  }
  const auto original_context =
      static_cast<int>(number("original_max_position_embeddings", 1, kMostContext, max_context));
  const std::string type =
      inner.String("rope_type").value_or(inner.String("type").value_or("default"));
  if (type == "llama3") {
    ASSIGN_OR_RETURN(rope.scaling, ReadLlama3Scaling(inner, original_context));
  } else if (type == "yarn") {
    ASSIGN_OR_RETURN(rope.scaling, ReadYarnScaling(inner, original_context));
  } else if (type != "default") {
    return Unimplemented("the RoPE type \"{}\" is not supported, only default, llama3 and yarn",
                         type);
  }
  RETURN_IF_ERROR(outer.status());
  RETURN_IF_ERROR(inner.status());
  return rope;
}

// Absent fields take transformers' defaults, where it has one that real checkpoints rely on.
Status ReadSizes(JsonFields& fields, ModelConfig& config) {
  config.layers = fields.RequiredInteger("num_hidden_layers", 1, kMostLayers);
  config.hidden_size = fields.RequiredInteger("hidden_size", 1, kMostWidth);
  config.ffn_size = fields.RequiredInteger("intermediate_size", 1, kMostWidth);
  config.heads = fields.RequiredInteger("num_attention_heads", 1, kMostHeads);
  config.kv_heads = fields.Integer("num_key_value_heads", 1, kMostHeads).value_or(config.heads);
  config.head_dim =
      fields.Integer("head_dim", 2, kMostHeadDim)
          .value_or(config.model_type == "qwen3" ? 128 : config.hidden_size / config.heads);
  config.embedding_rows = fields.RequiredInteger("vocab_size", 1, kMaxVocabulary);
  config.max_context = fields.Integer("max_position_embeddings", 2, kMostContext)
                           .value_or(config.model_type == "llama" ? 2048 : 32'768);
  RETURN_IF_ERROR(fields.status());
  if (config.model_type == kGlmType) return OkStatus();  // Its heads have sizes of their own.
  if (config.heads % config.kv_heads != 0) {
    return InvalidArgument("num_key_value_heads is {}, and must divide num_attention_heads, {}",
                           config.kv_heads, config.heads);
  }
  if (config.head_dim < 2 || config.head_dim > kMostHeadDim || config.head_dim % 2 != 0) {
    return InvalidArgument("head_dim is {}, and must be an even number from 2 to {}",
                           config.head_dim, kMostHeadDim);
  }
  return OkStatus();
}

StatusOr<ModelConfig> ReadConfig(const Json& object) {
  JsonFields fields(object);
  ModelConfig config;
  config.model_type = fields.String("model_type").value_or("");
  config.qkv_bias = config.model_type == "qwen2";
  config.qk_norm = config.model_type == "qwen3" || config.model_type == kQwenMoeType;
  if (config.model_type != "llama" && config.model_type != kGlmType && !config.qkv_bias &&
      !config.qk_norm) {
    return Unimplemented(
        "model_type {} is not supported, only llama, qwen2, qwen3, qwen3_moe and glm_moe_dsa",
        Excerpt(Member(object, "model_type")));
  }
  RETURN_IF_ERROR(RefuseUnsupportedFeatures(object));
  RETURN_IF_ERROR(ReadSizes(fields, config));
  RETURN_IF_ERROR(ReadExperts(object, config));
  RETURN_IF_ERROR(ReadLatentAttention(object, config));
  RETURN_IF_ERROR(ReadQuantization(object, config));
  config.norm_epsilon = static_cast<float>(
      fields.Number("rms_norm_eps", 1e-30, 1).value_or(config.latent ? 1e-5 : 1e-6));
  config.tied_head = fields.Boolean("tie_word_embeddings").value_or(false);
  config.initializer_range =
      static_cast<float>(fields.Number("initializer_range", 0, 100).value_or(0.02));
  RETURN_IF_ERROR(fields.status());

  ASSIGN_OR_RETURN(config.rope, ReadRope(object, config.max_context));
  // Qwen's instructions for long contexts add YaRN and leave max_position_embeddings as it was.
  if (const auto* yarn = std::get_if<YarnScaling>(&config.rope.scaling)) {
    config.max_context = static_cast<int>(std::clamp<double>(yarn->factor * yarn->original_context,
                                                             config.max_context, kMostContext));
  }
  RETURN_IF_ERROR(RefuseWindows(object, config));
  return config;
}

}  // namespace

StatusOr<ModelConfig> ParseModelConfig(const ModelFiles& files) {
  if (files.Find(kConfigFile) == nullptr) return NotFound("the model has no {}", kConfigFile);
  ASSIGN_OR_RETURN(const Json object, files.ParseObject(kConfigFile));
  StatusOr<ModelConfig> config = ReadConfig(object);
  if (!config.ok()) return WithContext(config.status(), kConfigFile);
  RETURN_IF_ERROR(ReadQuantizationFiles(files, *config));
  return config;
}

}  // namespace reprise
