#include "worker/model/families/quantization_config.h"

#include <nlohmann/json.hpp>

#include "common/base/json_fields.h"

namespace reprise {
namespace {

StatusOr<WeightFormat> FormatInConfig(const Json& object) {
  const Json* settings = Member(object, "quantization_config");
  if (settings == nullptr) {
    // The spellings of early compressed-tensors and of MLX.
    for (const std::string_view key : {"compression_config", "quantization"}) {
      if (const Json* other = Member(object, key); other && other->is_object() && !other->empty()) {
        return Unimplemented("{} is {}, and that format is not supported", key, Excerpt(other));
      }
    }
    return WeightFormat::kBf16;
  }
  const auto has = [&](std::string_view name, const Json& value) {
    const Json* member = Member(*settings, name);
    return member != nullptr && *member == value;
  };
  if (has("quant_method", "fp8") && has("weight_block_size", {128, 128}) &&
      (has("fmt", "e4m3") || Member(*settings, "fmt") == nullptr)) {
    return WeightFormat::kFp8;
  }
  if (has("quant_algo", "NVFP4")) return WeightFormat::kNvfp4;
  return Unimplemented(
      "quantization_config is {}, and only fp8 in e4m3 blocks of 128 by 128 and ModelOpt's NVFP4 "
      "are supported",
      Excerpt(settings));
}

StatusOr<WeightFormat> FormatInOwnFiles(const ModelFiles& files) {
  for (const std::string_view file : {kGptqFile, kAwqFile}) {
    ASSIGN_OR_RETURN(const Json settings, files.ParseObject(file));
    if (settings.empty()) continue;
    return Unimplemented("{} is {}, and that format is not supported", file, Excerpt(&settings));
  }
  ASSIGN_OR_RETURN(const Json file, files.ParseObject(kModelOptFile));
  const Json* nested = Member(file, "quantization");
  const Json& settings = nested != nullptr ? *nested : file;
  const Json* algorithm = Member(settings, "quant_algo");
  // Without one, it offers only a format for the KV cache.
  if (algorithm == nullptr) return WeightFormat::kBf16;
  if (*algorithm != "NVFP4" && *algorithm != "W4A16_NVFP4") {
    return Unimplemented("{}: quant_algo {} is not supported, only NVFP4", kModelOptFile,
                         Excerpt(algorithm));
  }
  if (const Json* group = Member(settings, "group_size"); group != nullptr && *group != 16) {
    return Unimplemented("{}: group_size {} is not supported, only 16", kModelOptFile,
                         Excerpt(group));
  }
  return WeightFormat::kNvfp4;
}

}  // namespace

StatusOr<NamedFormat> ReadNamedFormat(const ModelFiles& files) {
  ASSIGN_OR_RETURN(const Json config, files.ParseObject(kConfigFile));
  const StatusOr<WeightFormat> in_config = FormatInConfig(config);
  RETURN_IF_ERROR(WithContext(in_config.status(), kConfigFile));
  if (*in_config != WeightFormat::kBf16) return NamedFormat{*in_config};
  ASSIGN_OR_RETURN(const WeightFormat apart, FormatInOwnFiles(files));
  return NamedFormat{apart, apart != WeightFormat::kBf16};
}

}  // namespace reprise
