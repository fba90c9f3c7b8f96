#include "common/checkpoint/optional_config.h"

#include <nlohmann/json.hpp>

#include "common/base/json_fields.h"

namespace reprise {
namespace {

// Far beyond any real model, and small enough that no product of sizes overflows.
constexpr int kMostExperts = 1 << 10;
constexpr int kMostExpertsOfModel = 1 << 17;
constexpr int kMostWidth = 1 << 16;
constexpr int kMostHeadDim = 1 << 10;

// Reads a list that has `yes` or `no` for each layer. Empty if there is no such member.
StatusOr<std::vector<bool>> ReadLayerList(const Json& object, std::string_view name, int layers,
                                          const char* yes, const char* no) {
  const Json* list = Member(object, name);
  std::vector<bool> flags;
  if (list == nullptr) return flags;
  if (list->is_array()) {
    for (const Json& entry : *list) {
      if (entry != yes && entry != no) break;
      flags.push_back(entry == yes);
    }
  }
  // A longer list is that of a model from which layers were cut, or counts the drafting layer.
  if (std::ssize(flags) < layers) {
    return BadMember(name, list,
                     fmt::format(R"("{}" or "{}" for each of {} layers)", yes, no, layers));
  }
  flags.resize(layers);
  return flags;
}

Status ReadQwenExperts(const Json& object, JsonFields& fields, int layers, ExpertConfig& experts) {
  // transformers 4 writes the first name, and transformers 5 the second.
  experts.count = fields.RequiredInteger(
      Member(object, "num_local_experts") == nullptr ? "num_experts" : "num_local_experts", 1,
      kMostExperts);
  experts.renormalize = fields.Boolean("norm_topk_prob").value_or(false);
  const int step = fields.Integer("decoder_sparse_step", 1, kMostWidth).value_or(1);
  for (int layer = 0; layer < layers; ++layer) experts.layers.push_back((layer + 1) % step == 0);
  const Json* dense = Member(object, "mlp_only_layers");
  if (dense == nullptr) return OkStatus();
  for (const Json& layer : *dense) {
    if (!dense->is_array() || !layer.is_number_unsigned()) {
      return BadMember("mlp_only_layers", dense, "a list of layers");
    }
    if (layer.get<size_t>() < experts.layers.size()) experts.layers[layer.get<size_t>()] = false;
  }
  return OkStatus();
}

Status ReadGlmExperts(const Json& object, JsonFields& fields, int layers, ExpertConfig& experts) {
  if (const int groups = fields.Integer("n_group", 1, kMostExperts).value_or(1); groups != 1) {
    return Unimplemented("n_group {} is not supported, only 1", groups);
  }
  if (const auto scoring = fields.String("scoring_func"); scoring && scoring != "sigmoid") {
    return Unimplemented(R"(scoring_func "{}" is not supported, only "sigmoid")", *scoring);
  }
  experts.count = fields.RequiredInteger("n_routed_experts", 1, kMostExperts);
  experts.shared_ffn_size =
      experts.ffn_size * fields.Integer("n_shared_experts", 0, 16).value_or(1);
  experts.sigmoid = true;
  experts.renormalize = fields.Boolean("norm_topk_prob").value_or(true);
  experts.scale = static_cast<float>(fields.Number("routed_scaling_factor", 0, 1e6).value_or(2.5));
  const int dense = fields.Integer("first_k_dense_replace", 0, kMostWidth).value_or(3);
  ASSIGN_OR_RETURN(experts.layers,
                   ReadLayerList(object, "mlp_layer_types", layers, "sparse", "dense"));
  for (int layer = std::ssize(experts.layers); layer < layers; ++layer) {
    experts.layers.push_back(layer >= dense);
  }
  return OkStatus();
}

// Three spellings, in transformers' order of precedence.
StatusOr<std::vector<bool>> ReadIndexedLayers(const Json& object, JsonFields& fields, int layers) {
  if (Member(object, "indexer_types") != nullptr) {
    return ReadLayerList(object, "indexer_types", layers, "full", "shared");
  }
  std::vector<bool> indexed;
  if (const Json* pattern = Member(object, "index_topk_pattern")) {
    if (!pattern->is_string())
      return ReadLayerList(object, "index_topk_pattern", layers, "full", "shared");
    const auto& letters = pattern->get_ref<const std::string&>();
    if (std::ssize(letters) < layers || letters.find_first_not_of("FS") != std::string::npos) {
      return BadMember("index_topk_pattern", pattern, "an F or an S for each layer");
    }
    for (int layer = 0; layer < layers; ++layer) indexed.push_back(letters[layer] == 'F');
    return indexed;
  }
  const int period = std::max(1, fields.Integer("index_topk_freq", 0, kMostWidth).value_or(1));
  const int offset = fields.Integer("index_skip_topk_offset", 0, kMostWidth).value_or(2);
  for (int layer = 0; layer < layers; ++layer) {
    indexed.push_back(std::max(layer - offset + 1, 0) % period == 0);
  }
  return indexed;
}

}  // namespace

Status ReadExperts(const Json& object, ModelConfig& config) {
  if (config.model_type != kQwenMoeType && config.model_type != kGlmType) return OkStatus();
  JsonFields fields(object);
  ExpertConfig& experts = config.experts;
  experts.ffn_size = fields.RequiredInteger("moe_intermediate_size", 1, kMostWidth);
  const auto read = config.model_type == kGlmType ? ReadGlmExperts : ReadQwenExperts;
  RETURN_IF_ERROR(read(object, fields, config.layers, experts));
  experts.chosen = fields.RequiredInteger("num_experts_per_tok", 1, experts.count);
  if (config.layers * experts.count > kMostExpertsOfModel) {
    return InvalidArgument("{} layers of {} experts are more than {} in all", config.layers,
                           experts.count, kMostExpertsOfModel);
  }
  return fields.status();
}

Status ReadLatentAttention(const Json& object, ModelConfig& config) {
  if (config.model_type != kGlmType) return OkStatus();
  JsonFields fields(object);
  for (const std::string_view name : {"rope_interleave", "indexer_rope_interleave"}) {
    if (fields.Boolean(name) == false) return Unimplemented("{} must be true", name);
  }
  LatentConfig& latent = config.latent.emplace(
      LatentConfig{.query_rank = fields.RequiredInteger("q_lora_rank", 1, kMostWidth),
                   .latent_dim = fields.RequiredInteger("kv_lora_rank", 1, kMostHeadDim),
                   .plain_dim = fields.RequiredInteger("qk_nope_head_dim", 1, kMostHeadDim),
                   .rotary_dim = fields.RequiredInteger("qk_rope_head_dim", 2, kMostHeadDim),
                   .index_heads = fields.RequiredInteger("index_n_heads", 1, kMostHeadDim),
                   .index_dim = fields.RequiredInteger("index_head_dim", 2, kMostHeadDim),
                   .index_topk = fields.RequiredInteger("index_topk", 1, kMostWidth)});
  config.kv_heads = config.heads;
  config.head_dim = fields.RequiredInteger("v_head_dim", 1, kMostHeadDim);
  config.mtp = fields.Integer("num_nextn_predict_layers", 0, kMostWidth).value_or(0) > 0;
  ASSIGN_OR_RETURN(latent.indexed_layers, ReadIndexedLayers(object, fields, config.layers));
  RETURN_IF_ERROR(fields.status());
  if (latent.rotary_dim % 2 != 0 || latent.rotary_dim > latent.index_dim) {
    return InvalidArgument(
        "qk_rope_head_dim is {}, and must be even and at most index_head_dim, {}",
        latent.rotary_dim, latent.index_dim);
  }
  if (!latent.indexed_layers.front()) {
    return InvalidArgument(
        "the first layer shares an indexer, and has no layer below to share with");
  }
  return OkStatus();
}

Status ReadQuantization(const Json& object, ModelConfig& config) {
  const Json* settings = Member(object, "quantization_config");
  if (settings == nullptr) {
    // The spellings of early compressed-tensors and of MLX.
    for (const std::string_view key : {"compression_config", "quantization"}) {
      if (const Json* other = Member(object, key); other && other->is_object() && !other->empty()) {
        return Unimplemented("{} is {}, and that format is not supported", key, Excerpt(other));
      }
    }
    return OkStatus();
  }
  const auto has = [&](std::string_view name, const Json& value) {
    const Json* member = Member(*settings, name);
    return member != nullptr && *member == value;
  };
  if (has("quant_method", "fp8") && has("weight_block_size", {128, 128}) &&
      (has("fmt", "e4m3") || Member(*settings, "fmt") == nullptr)) {
    config.quantization = Quantization::kFp8;
  } else if (has("quant_algo", "NVFP4")) {
    config.quantization = Quantization::kNvfp4;
  } else {
    return Unimplemented(
        "quantization_config is {}, and only fp8 in e4m3 blocks of 128 by 128 and ModelOpt's NVFP4 "
        "are supported",
        Excerpt(settings));
  }
  return OkStatus();
}

Status ReadQuantizationFiles(const ModelFiles& files, ModelConfig& config) {
  if (config.quantization != Quantization::kNone) return OkStatus();
  for (const std::string_view file : {kGptqFile, kAwqFile}) {
    ASSIGN_OR_RETURN(const Json settings, files.ParseObject(file));
    if (settings.empty()) continue;
    return Unimplemented("{} is {}, and that format is not supported", file, Excerpt(&settings));
  }
  ASSIGN_OR_RETURN(const Json file, files.ParseObject(kModelOptFile));
  const Json* nested = Member(file, "quantization");
  const Json& settings = nested != nullptr ? *nested : file;
  const Json* algorithm = Member(settings, "quant_algo");
  if (algorithm == nullptr) return OkStatus();  // It offers only a format for the KV cache.
  if (*algorithm != "NVFP4" && *algorithm != "W4A16_NVFP4") {
    return Unimplemented("{}: quant_algo {} is not supported, only NVFP4", kModelOptFile,
                         Excerpt(algorithm));
  }
  if (const Json* group = Member(settings, "group_size"); group != nullptr && *group != 16) {
    return Unimplemented("{}: group_size {} is not supported, only 16", kModelOptFile,
                         Excerpt(group));
  }
  config.quantization = Quantization::kNvfp4;
  config.quantization_is_apart = true;
  return OkStatus();
}

}  // namespace reprise
