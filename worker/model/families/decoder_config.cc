#include "worker/model/families/decoder_config.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "common/base/json_fields.h"
#include "common/checkpoint/model_files.h"
#include "worker/model/families/size_limits.h"

namespace reprise {

Json WithDefaults(const Json& given, std::string_view defaults) {
  Json config = given;
  const Json fallback = ParseJson(defaults).value();
  for (const auto& [key, value] : fallback.items()) {
    if (!config.contains(key)) config[key] = value;
  }
  return config;
}

StatusOr<DecoderConfig> ReadDecoderConfig(const Json& config, const DecoderDefaults& defaults) {
  JsonFields fields(config);
  const DecoderConfig decoder{
      .layers = fields.RequiredInteger("num_hidden_layers", 1, kMostLayers),
      .hidden_size = fields.RequiredInteger("hidden_size", 1, kMostWidth),
      .ffn_size = fields.RequiredInteger("intermediate_size", 1, kMostWidth),
      .heads = fields.RequiredInteger("num_attention_heads", 1, kMostHeads),
      .embedding_rows = fields.RequiredInteger("vocab_size", 1, kMaxVocabulary),
      .max_context =
          fields.Integer("max_position_embeddings", 2, kMostContext).value_or(defaults.max_context),
      .norm_epsilon = static_cast<float>(
          fields.Number("rms_norm_eps", 1e-30, 1).value_or(defaults.norm_epsilon)),
      .tied_head = fields.Boolean("tie_word_embeddings").value_or(defaults.tied_head),
      .initializer_range =
          static_cast<float>(fields.Number("initializer_range", 0, 100).value_or(0.02))};
  RETURN_IF_ERROR(fields.status());
  return decoder;
}

StatusOr<AttentionShape> ReadHeads(const Json& config, const DecoderConfig& decoder,
                                   std::optional<int> default_head_dim) {
  JsonFields fields(config);
  const AttentionShape shape{
      .heads = decoder.heads,
      .kv_heads = fields.Integer("num_key_value_heads", 1, kMostHeads).value_or(decoder.heads),
      .head_dim = fields.Integer("head_dim", 2, kMostHeadDim)
                      .value_or(default_head_dim.value_or(decoder.hidden_size / decoder.heads))};
  RETURN_IF_ERROR(fields.status());
  if (shape.heads % shape.kv_heads != 0) {
    return InvalidArgument("num_key_value_heads is {}, and must divide num_attention_heads, {}",
                           shape.kv_heads, shape.heads);
  }
  if (shape.head_dim < 2 || shape.head_dim > kMostHeadDim || shape.head_dim % 2 != 0) {
    return InvalidArgument("head_dim is {}, and must be an even number from 2 to {}",
                           shape.head_dim, kMostHeadDim);
  }
  return shape;
}

StatusOr<int> ReadWindow(const Json& config, int max_context) {
  JsonFields fields(config);
  const int window = fields.Integer("sliding_window", 1, kNoWindow).value_or(kNoWindow);
  RETURN_IF_ERROR(fields.status());
  return window < max_context ? window : kNoWindow;
}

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

StatusOr<ExpertSizes> ReadExpertSizes(const Json& config, const DecoderConfig& decoder,
                                      std::string_view count_key, std::string_view chosen_key,
                                      std::string_view size_key) {
  JsonFields fields(config);
  ExpertSizes experts;
  experts.ffn_size = fields.RequiredInteger(size_key, 1, kMostInnerWidth);
  experts.count = fields.RequiredInteger(count_key, 1, kMostExperts);
  experts.chosen = fields.RequiredInteger(chosen_key, 1, experts.count);
  RETURN_IF_ERROR(fields.status());
  if (decoder.layers * experts.count > kMostExpertsOfModel) {
    return InvalidArgument("{} layers of {} experts are more than {} in all", decoder.layers,
                           experts.count, kMostExpertsOfModel);
  }
  return experts;
}

StatusOr<std::vector<bool>> ReadSparseLayers(const Json& config, int layers) {
  JsonFields fields(config);
  const int step = fields.Integer("decoder_sparse_step", 1, kMostInnerWidth).value_or(1);
  RETURN_IF_ERROR(fields.status());
  std::vector<bool> sparse(layers);
  for (int layer = 0; layer < layers; ++layer) sparse[layer] = (layer + 1) % step == 0;
  const Json* dense = Member(config, "mlp_only_layers");
  if (dense == nullptr) return sparse;
  for (const Json& layer : *dense) {
    if (!dense->is_array() || !layer.is_number_unsigned()) {
      return BadMember("mlp_only_layers", dense, "a list of layers");
    }
    if (layer.get<size_t>() < sparse.size()) sparse[layer.get<size_t>()] = false;
  }
  return sparse;
}

StatusOr<std::vector<bool>> ReadLayerList(const Json& config, std::string_view key, int layers,
                                          const Json& yes, const Json& no) {
  const Json* list = Member(config, key);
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
    return BadMember(
        key, list,
        fmt::format("{} or {} for each of {} layers", DumpJson(yes), DumpJson(no), layers));
  }
  flags.resize(layers);
  return flags;
}

Status AllowOnly(const Json& config, std::string_view key, std::initializer_list<Json> values) {
  const Json* value = Member(config, key);
  if (value == nullptr || std::ranges::count(values, *value) > 0) return OkStatus();
  return Unimplemented("{} {} is not supported", key, Excerpt(value));
}

Status RequireOneOf(const Json& config, std::string_view key, std::initializer_list<Json> values) {
  if (Member(config, key) == nullptr) return BadMember(key, nullptr, "");
  return AllowOnly(config, key, values);
}

Status RefuseIfTrue(const Json& config, std::initializer_list<std::string_view> keys) {
  JsonFields fields(config);
  for (const std::string_view key : keys) {
    if (fields.Boolean(key) == true) return Unimplemented("{} is not supported", key);
  }
  return fields.status();
}

Status RefuseOtherLayers(const Json& config, std::initializer_list<std::string_view> layer_types) {
  RETURN_IF_ERROR(RefuseIfTrue(config, {"mlp_bias", "use_sliding_window", "rope_interleaved"}));
  JsonFields fields(config);
  if (const std::string activation = fields.String("hidden_act").value_or("silu");
      activation != "silu" && activation != "swish") {
    return Unimplemented("hidden_act \"{}\" is not supported, only \"silu\"", activation);
  }
  if (const Json* listed = Member(config, "layer_types")) {
    for (const Json& type : *listed) {
      if (type.is_string() && std::ranges::count(layer_types, type.get<std::string>()) > 0)
        continue;
      return Unimplemented("{} in layer_types is not supported", Excerpt(&type));
    }
  }
  return fields.status();
}

}  // namespace reprise
