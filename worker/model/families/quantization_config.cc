#include "worker/model/families/quantization_config.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "common/base/json_fields.h"
#include "kernels/contract/weight_format.h"
#include "worker/model/families/decoder_config.h"
#include "worker/model/weights/towers.h"

namespace reprise {
namespace {

// A `group_size` of -1 is the whole row.
StatusOr<NamedFormat> Int4InGroups(const Json& settings, std::string_view key = "group_size") {
  JsonFields fields(settings);
  const int group = fields.Integer(key, -1, 1 << 20).value_or(-1);
  RETURN_IF_ERROR(fields.status());
  const int block = group < 0 ? kMostInt4Block : std::gcd(group, kMostInt4Block);
  if (group == 0 || block < kLeastInt4Block) {
    return Unimplemented("{} {} is not supported, only multiples of {}", key, group,
                         kLeastInt4Block);
  }
  return NamedFormat{WeightFormat::kInt4, block};
}

StatusOr<NamedFormat> ReadFp8Settings(const Json& settings) {
  RETURN_IF_ERROR(AllowOnly(settings, "weight_block_size", {Json::array({128, 128})}));
  RETURN_IF_ERROR(AllowOnly(settings, "fmt", {"e4m3"}));
  return NamedFormat{WeightFormat::kFp8};
}

StatusOr<NamedFormat> ReadGptqSettings(const Json& settings) {
  RETURN_IF_ERROR(RequireOneOf(settings, "bits", {4}));
  for (const std::string_view key : {"checkpoint_format", "format"}) {
    RETURN_IF_ERROR(AllowOnly(settings, key, {"gptq"}));
  }
  RETURN_IF_ERROR(AllowOnly(settings, "is_marlin_format", {false}));
  // Taking columns in the order of their activations scatters the groups, if those follow it.
  JsonFields fields(settings);
  if (fields.Boolean("static_groups") != true && fields.Integer("group_size", 1, 1 << 20)) {
    RETURN_IF_ERROR(AllowOnly(settings, "desc_act", {false}));
  }
  return Int4InGroups(settings);
}

// AutoAWQ's own file has other names for two keys.
StatusOr<NamedFormat> ReadAwqSettings(const Json& settings) {
  const bool own_file = Member(settings, "w_bit") != nullptr;
  RETURN_IF_ERROR(RequireOneOf(settings, own_file ? "w_bit" : "bits", {4}));
  for (const std::string_view key : {"version", "format"}) {
    RETURN_IF_ERROR(AllowOnly(settings, key, {"gemm", "GEMM"}));
  }
  RETURN_IF_ERROR(AllowOnly(settings, "zero_point", {true}));
  return Int4InGroups(settings, own_file ? "q_group_size" : "group_size");
}

// The "weights" of a group of compressed-tensors.
StatusOr<NamedFormat> ReadCompressedWeights(const Json& weights) {
  RETURN_IF_ERROR(AllowOnly(weights, "actorder", {false, "weight", "static"}));
  if (JsonFields(weights).String("type") != "float") {
    RETURN_IF_ERROR(AllowOnly(weights, "type", {"int"}));
    RETURN_IF_ERROR(RequireOneOf(weights, "num_bits", {4}));
    RETURN_IF_ERROR(AllowOnly(weights, "strategy", {"group", "channel"}));
    return Int4InGroups(weights);
  }
  RETURN_IF_ERROR(RequireOneOf(weights, "num_bits", {4, 8}));
  RETURN_IF_ERROR(AllowOnly(weights, "symmetric", {true}));
  if (weights["num_bits"] == 4) {
    RETURN_IF_ERROR(RequireOneOf(weights, "group_size", {kNvfp4Block}));
    return NamedFormat{WeightFormat::kNvfp4};
  }
  RETURN_IF_ERROR(AllowOnly(weights, "strategy", {"tensor", "channel", "block"}));
  RETURN_IF_ERROR(AllowOnly(weights, "block_structure", {Json::array({128, 128})}));
  return NamedFormat{WeightFormat::kFp8};
}

// Of several groups, the first stands for all.
StatusOr<NamedFormat> ReadCompressedTensorsSettings(const Json& settings) {
  RETURN_IF_ERROR(AllowOnly(settings, "transform_config", {Json::object()}));
  if (const Json* sparsity = Member(settings, "sparsity_config")) {
    RETURN_IF_ERROR(WithContext(AllowOnly(*sparsity, "format", {"dense"}), "sparsity_config"));
  }
  const Json* groups = Member(settings, "config_groups");
  if (groups == nullptr) return NamedFormat();
  if (!groups->is_object()) return BadMember("config_groups", groups, "an object");
  std::optional<NamedFormat> first;
  for (const Json& group : *groups) {
    const Json* weights = Member(group, "weights");
    if (weights == nullptr) continue;
    ASSIGN_OR_RETURN(const NamedFormat named, ReadCompressedWeights(*weights));
    // In any other, such as "dense", the stored weights are not yet the quantised ones.
    RETURN_IF_ERROR(RequireOneOf(settings, "format",
                                 {"float-quantized", "naive-quantized", "pack-quantized",
                                  "nvfp4-pack-quantized", "mixed-precision"}));
    if (!first) first = named;
  }
  return first.value_or(NamedFormat());
}

StatusOr<WeightFormat> ReadModelOptAlgorithm(const Json& settings) {
  RETURN_IF_ERROR(RequireOneOf(settings, "quant_algo",
                               {"FP8", "FP8_PER_CHANNEL_PER_TOKEN", "NVFP4", "W4A16_NVFP4"}));
  if (settings["quant_algo"].get<std::string>().starts_with("FP8")) return WeightFormat::kFp8;
  RETURN_IF_ERROR(AllowOnly(settings, "group_size", {kNvfp4Block}));
  return WeightFormat::kNvfp4;
}

StatusOr<NamedFormat> ReadModelOptSettings(const Json& file) {
  const Json* nested = Member(file, "quantization");
  const Json& settings = nested != nullptr ? *nested : file;
  const Json* algorithm = Member(settings, "quant_algo");
  NamedFormat named;
  // Without one, it offers only a format for the KV cache.
  if (algorithm == nullptr) return named;
  if (*algorithm != "MIXED_PRECISION") {
    ASSIGN_OR_RETURN(named.format, ReadModelOptAlgorithm(settings));
    return named;
  }
  const Json* modules = Member(settings, "quantized_layers");
  if (modules == nullptr || !modules->is_object())
    return BadMember("quantized_layers", modules, "an object");
  for (const auto& [module, own] : modules->items()) {
    const StatusOr<WeightFormat> format = ReadModelOptAlgorithm(own);
    RETURN_IF_ERROR(WithContext(format.status(), module));
    named.by_module[NameInTextModel(module)] = *format;
  }
  return named;
}

StatusOr<NamedFormat> ReadMxfp4Settings(const Json&) { return NamedFormat{WeightFormat::kMxfp4}; }

using SettingsReader = StatusOr<NamedFormat> (*)(const Json&);

StatusOr<NamedFormat> ReadQuantizationConfig(const Json& settings) {
  if (Member(settings, "quant_algo") != nullptr) return ReadModelOptSettings(settings);
  constexpr std::pair<std::string_view, SettingsReader> kMethods[] = {
      {"fp8", ReadFp8Settings},           {"compressed-tensors", ReadCompressedTensorsSettings},
      {"gptq", ReadGptqSettings},         {"awq", ReadAwqSettings},
      {"modelopt", ReadModelOptSettings}, {"mxfp4", ReadMxfp4Settings}};
  const std::string method = JsonFields(settings).String("quant_method").value_or("");
  for (const auto& [name, read] : kMethods) {
    if (name != method) continue;
    StatusOr<NamedFormat> named = read(settings);
    RETURN_IF_ERROR(WithContext(named.status(), name));
    return named;
  }
  return Unimplemented(
      "quant_method {} is not supported, only fp8, compressed-tensors, gptq, awq, modelopt and "
      "mxfp4",
      Excerpt(Member(settings, "quant_method")));
}

}  // namespace

StatusOr<NamedFormat> ReadNamedFormat(const ModelFiles& files) {
  ASSIGN_OR_RETURN(const Json config, files.ParseObject(kConfigFile));
  for (const Json* holder : {&config, Member(config, "text_config")}) {
    const Json* settings = holder != nullptr ? Member(*holder, "quantization_config") : nullptr;
    if (settings == nullptr) continue;
    StatusOr<NamedFormat> named = ReadQuantizationConfig(*settings);
    RETURN_IF_ERROR(
        WithContext(named.status(), fmt::format("{}: quantization_config", kConfigFile)));
    return named;
  }
  // The spellings of early compressed-tensors and of MLX.
  for (const std::string_view key : {"compression_config", "quantization"}) {
    if (const Json* other = Member(config, key); other && other->is_object() && !other->empty()) {
      return Unimplemented("{}: {} is {}, and that format is not supported", kConfigFile, key,
                           Excerpt(other));
    }
  }
  constexpr std::pair<std::string_view, SettingsReader> kOwnFiles[] = {
      {kGptqFile, ReadGptqSettings},
      {kAwqFile, ReadAwqSettings},
      {kModelOptFile, ReadModelOptSettings}};
  for (const auto& [file, read] : kOwnFiles) {
    ASSIGN_OR_RETURN(const Json settings, files.ParseObject(file));
    if (settings.empty()) continue;
    StatusOr<NamedFormat> named = read(settings);
    RETURN_IF_ERROR(WithContext(named.status(), file));
    named->named_apart = named->format != WeightFormat::kBf16 || !named->by_module.empty();
    return named;
  }
  return NamedFormat();
}

std::string DescribeForFingerprint(const NamedFormat& named) {
  const auto name = [](WeightFormat format) {
    return absl::AsciiStrToLower(std::string(NameOf(format)));
  };
  std::string text = name(named.format);
  for (const auto& [module, format] : named.by_module) {
    text += fmt::format(" {}={}", DumpJson(module), name(format));
  }
  return text;
}

}  // namespace reprise
