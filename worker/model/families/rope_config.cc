#include "worker/model/families/rope_config.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>

#include "common/base/json_fields.h"
#include "worker/model/families/size_limits.h"

namespace reprise {
namespace {

constexpr double kMostFactor = 1e6;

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

}  // namespace

RopeParameters FindRopeParameters(const Json& config) {
  static const Json none = Json::object();
  const Json* scaling = Member(config, "rope_scaling");
  if (scaling != nullptr && !scaling->empty()) return {"rope_scaling", *scaling};
  const Json* parameters = Member(config, "rope_parameters");
  return {"rope_parameters", parameters != nullptr ? *parameters : none};
}

StatusOr<RopeConfig> ReadRope(const Json& config, int max_context) {
  const auto [name, parameters] = FindRopeParameters(config);
  // The default is for files that predate the field. It must not hide a value that was passed over.
  if (parameters.is_object() && Member(config, "rope_parameters") != nullptr &&
      Member(config, "rope_theta") == nullptr && Member(parameters, "rope_theta") == nullptr) {
    return InvalidArgument("{}.rope_theta is missing", name);
  }
  return ReadRopeParameters(parameters, name, config, 10'000, max_context);
}

StatusOr<RopeConfig> ReadPartialRope(const Json& config, int head_dim, int max_context) {
  constexpr const char* kShare = "partial_rotary_factor";
  const auto [name, parameters] = FindRopeParameters(config);
  const bool is_inner = parameters.is_object() && Member(parameters, kShare) != nullptr;
  JsonFields fields(is_inner ? parameters : config, is_inner ? fmt::format("{}.", name) : "");
  const auto turned = static_cast<int>(head_dim * fields.Number(kShare, 0, 1).value_or(1));
  RETURN_IF_ERROR(fields.status());
  if (turned % 2 != 0) {
    return InvalidArgument("{} turns {} elements, which make no pairs", kShare, turned);
  }
  Json rest = config;
  rest.erase(kShare);
  if (is_inner) rest[std::string(name)].erase(kShare);
  ASSIGN_OR_RETURN(RopeConfig rope, ReadRope(rest, max_context));
  if (turned < head_dim) rope.turned = turned;
  return rope;
}

StatusOr<RopeConfig> ReadRopeParameters(const Json& parameters, std::string_view name,
                                        const Json& config, double default_theta, int max_context) {
  if (!parameters.is_object()) {
    return InvalidArgument("{} is {}, and must be an object", name, Excerpt(&parameters));
  }
  JsonFields outer(config);
  JsonFields inner(parameters, fmt::format("{}.", name));
  const auto number = [&](std::string_view field, double least, double most, double fallback) {
    return inner.Number(field, least, most)
        .value_or(outer.Number(field, least, most).value_or(fallback));
  };
  RopeConfig rope{.theta = number("rope_theta", 2, 1e15, default_theta)};
  if (const double share = number("partial_rotary_factor", 0, 1, 1); share != 1) {
    return Unimplemented("partial_rotary_factor {} is not supported", share);
  }
  constexpr std::string_view kOriginal = "original_max_position_embeddings";
  const double original = number(kOriginal, 1, kMostContext, max_context);
  const auto original_context = static_cast<int>(original);
  const std::string type =
      inner.String("rope_type").value_or(inner.String("type").value_or("default"));
  // transformers 5 takes the outer value, and transformers 4 the inner.
  if ((type == "llama3" || type == "yarn") &&
      outer.Number(kOriginal, 1, kMostContext).value_or(original) != original) {
    return InvalidArgument("{0} differs from {1}.{0}: remove the one that is wrong", kOriginal,
                           name);
  }
  if (type == "linear") {
    rope.scaling = LinearScaling{inner.RequiredNumber("factor", 1, kMostFactor)};
  } else if (type == "llama3") {
    ASSIGN_OR_RETURN(rope.scaling, ReadLlama3Scaling(inner, original_context));
  } else if (type == "yarn") {
    ASSIGN_OR_RETURN(rope.scaling, ReadYarnScaling(inner, original_context));
  } else if (type != "default") {
    return Unimplemented(
        "the RoPE type \"{}\" is not supported, only default, linear, llama3 and yarn", type);
  }
  RETURN_IF_ERROR(outer.status());
  RETURN_IF_ERROR(inner.status());
  return rope;
}

StatusOr<RopeConfig> ReadRopeOfLayerType(const Json& parameters, std::string_view type,
                                         double default_theta, int max_context) {
  const std::string name = fmt::format("rope_parameters.{}", type);
  ASSIGN_OR_RETURN(RopeConfig rope, ReadRopeParameters(parameters, name, Json::object(),
                                                       default_theta, max_context));
  if (!std::holds_alternative<YarnScaling>(rope.scaling)) return rope;
  return Unimplemented("the RoPE type \"yarn\" is not supported for this model_type");
}

int ContextWith(const RopeConfig& rope, int max_context) {
  const auto* yarn = std::get_if<YarnScaling>(&rope.scaling);
  if (yarn == nullptr) return max_context;
  return static_cast<int>(
      std::clamp<double>(yarn->factor * yarn->original_context, max_context, kMostContext));
}

}  // namespace reprise
