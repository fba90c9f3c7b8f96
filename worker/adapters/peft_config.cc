#include "worker/adapters/peft_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <span>

#include "common/base/json_fields.h"
#include "kernels/contract/adapters.h"

namespace reprise {
namespace {

constexpr double kMostAlpha = 1e9;

constexpr std::string_view kReadKeys[] = {
    "peft_type",      "task_type",       "init_lora_weights",   "r",
    "lora_alpha",     "use_rslora",      "rank_pattern",        "alpha_pattern",
    "target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"};

// These decide nothing once an adapter is trained, or only together with a key or a tensor that is
// refused. peft turns fan_in_fan_out off for every linear layer.
constexpr std::string_view kIdleKeys[] = {"auto_mapping",
                                          "base_model_name_or_path",
                                          "bias",
                                          "ensure_weight_tying",
                                          "eva_config",
                                          "fan_in_fan_out",
                                          "inference_mode",
                                          "lora_dropout",
                                          "megatron_core",
                                          "peft_version",
                                          "qalora_group_size",
                                          "revision",
                                          "runtime_config"};

// Most others change the base model's weights, whenever peft loads the adapter.
constexpr std::string_view kPlainStarts[] = {"gaussian", "eva", "orthogonal"};

Status RefuseOtherKinds(const Json& config) {
  const auto refuse = [](std::string_view key, const Json* value) {
    return Unimplemented("{:.200} is {}, which is not supported: only plain LoRA is", key,
                         Excerpt(value));
  };
  if (const Json* type = Member(config, "peft_type"); type == nullptr || *type != "LORA") {
    return refuse("peft_type", type);
  }
  if (const Json* task = Member(config, "task_type"); task != nullptr && *task != "CAUSAL_LM") {
    return refuse("task_type", task);
  }
  if (const Json* start = Member(config, "init_lora_weights");
      start != nullptr && !start->is_boolean() &&
      !(start->is_string() && std::ranges::count(kPlainStarts, start->get<std::string>()) > 0)) {
    return refuse("init_lora_weights", start);
  }
  for (const auto& [key, value] : config.get_ref<const Json::object_t&>()) {
    const bool is_unset = value.empty() || value == Json("") || value == Json(false);
    if (!is_unset && std::ranges::count(kReadKeys, key) + std::ranges::count(kIdleKeys, key) == 0) {
      return refuse(key, &value);
    }
  }
  return OkStatus();
}

// The elements of a list, or else the value alone.
std::span<const Json> ElementsOf(const Json* value) {
  if (value == nullptr) return {};
  if (value->is_array()) return value->get_ref<const Json::array_t&>();
  return {value, 1};
}

template <typename IsValid>
StatusOr<std::vector<std::pair<PythonRegex, double>>> ParsePatterns(const Json& config,
                                                                    std::string_view key,
                                                                    std::string_view expected,
                                                                    const IsValid& is_valid) {
  std::vector<std::pair<PythonRegex, double>> patterns;
  const Json* given = Member(config, key);
  if (given == nullptr) return patterns;
  if (!given->is_object()) return BadMember(key, given, "an object");
  for (const auto& [ending, value] : given->get_ref<const Json::object_t&>()) {
    if (!is_valid(value))
      return BadMember(fmt::format("{}.{:.200}", key, ending), &value, expected);
    StatusOr<PythonRegex> regex = PythonRegex::Compile(fmt::format(R"((.*\.)?({}))", ending));
    RETURN_IF_ERROR(WithContext(regex.status(), key));
    patterns.emplace_back(*std::move(regex), value.template get<double>());
  }
  return patterns;
}

StatusOr<double> ValueFor(std::span<const std::pair<PythonRegex, double>> patterns,
                          std::string_view module, double otherwise) {
  for (const auto& [regex, value] : patterns) {
    ASSIGN_OR_RETURN(const bool matches, regex.Matches(module));
    if (matches) return value;
  }
  return otherwise;
}

}  // namespace

StatusOr<PeftConfig::Modules> PeftConfig::Modules::Parse(const Json& config, std::string_view key) {
  Modules modules;
  const Json* given = Member(config, key);
  if (given != nullptr && given->is_string()) {
    const std::string pattern = given->get<std::string>();
    StatusOr<PythonRegex> regex = PythonRegex::Compile(pattern == "all-linear" ? ".*" : pattern);
    RETURN_IF_ERROR(WithContext(regex.status(), key));
    modules.expression = *std::move(regex);
    return modules;
  }
  for (const Json& ending : ElementsOf(given)) {
    if (!ending.is_string()) return BadMember(key, given, "a list of names, or an expression");
    modules.endings.insert(ending.get<std::string>());
  }
  return modules;
}

StatusOr<bool> PeftConfig::Modules::Include(std::string_view module) const {
  if (expression) return expression->Matches(module);
  for (; !endings.contains(module); module.remove_prefix(module.find('.') + 1)) {
    if (module.find('.') == std::string_view::npos) return false;
  }
  return true;
}

Status PeftConfig::ParseLayers(const Json& config) {
  const Json* layers = Member(config, "layers_to_transform");
  std::vector<uint64_t> numbers;
  for (const Json& layer : ElementsOf(layers)) {
    if (!layer.is_number_unsigned()) {
      return BadMember("layers_to_transform", layers, "a layer's number, or a list of them");
    }
    numbers.push_back(layer.get<uint64_t>());
  }
  if (numbers.empty()) return OkStatus();
  if (targets_.expression) {
    return InvalidArgument("layers_to_transform needs target_modules to be a list");
  }
  const Json* given = Member(config, "layers_pattern");
  const Json any_list = "[^.]*";
  const bool is_unset = given == nullptr || given->empty() || *given == Json("");
  for (const Json& list : ElementsOf(is_unset ? &any_list : given)) {
    if (!list.is_string()) return BadMember("layers_pattern", given, "a name, or a list of them");
    StatusOr<PythonRegex> regex = PythonRegex::Compile(fmt::format(
        R"((.*\.)?(?:{})\.(?:{})\..*)", list.get<std::string>(), fmt::join(numbers, "|")));
    RETURN_IF_ERROR(WithContext(regex.status(), "layers_pattern"));
    layers_.push_back(*std::move(regex));
  }
  return OkStatus();
}

StatusOr<PeftConfig> PeftConfig::Parse(const Json& config) {
  if (!config.is_object()) return InvalidArgument("expected an object");
  RETURN_IF_ERROR(RefuseOtherKinds(config));
  PeftConfig parsed;
  JsonFields fields(config);
  parsed.rank_ = fields.Integer("r", 1, kMaxAdapterRank).value_or(8);
  parsed.alpha_ = fields.Number("lora_alpha", -kMostAlpha, kMostAlpha).value_or(8);
  parsed.rank_stabilised_ = fields.Boolean("use_rslora").value_or(false);
  RETURN_IF_ERROR(fields.status());
  const auto is_rank = [](const Json& value) {
    return value.is_number_integer() && value >= 1 && value <= kMaxAdapterRank;
  };
  const auto is_alpha = [](const Json& value) {
    return value.is_number() && std::abs(value.get<double>()) <= kMostAlpha;
  };
  ASSIGN_OR_RETURN(parsed.rank_patterns_,
                   ParsePatterns(config, "rank_pattern",
                                 fmt::format("a rank from 1 to {}", kMaxAdapterRank), is_rank));
  ASSIGN_OR_RETURN(parsed.alpha_patterns_,
                   ParsePatterns(config, "alpha_pattern", "a number", is_alpha));
  if (Member(config, "target_modules") == nullptr) {
    return BadMember("target_modules", nullptr, "a list of names, or an expression");
  }
  ASSIGN_OR_RETURN(parsed.targets_, Modules::Parse(config, "target_modules"));
  ASSIGN_OR_RETURN(parsed.excluded_, Modules::Parse(config, "exclude_modules"));
  RETURN_IF_ERROR(parsed.ParseLayers(config));
  return parsed;
}

StatusOr<bool> PeftConfig::Targets(std::string_view module) const {
  ASSIGN_OR_RETURN(const bool is_excluded, excluded_.Include(module));
  ASSIGN_OR_RETURN(const bool is_named, targets_.Include(module));
  if (is_excluded || !is_named) return false;
  if (layers_.empty() || targets_.endings.contains(module)) return true;
  for (const PythonRegex& layers : layers_) {
    ASSIGN_OR_RETURN(const bool matches, layers.Matches(module));
    if (matches) return true;
  }
  return false;
}

StatusOr<std::optional<PeftConfig::Setting>> PeftConfig::For(std::string_view module) const {
  ASSIGN_OR_RETURN(const bool is_targeted, Targets(module));
  if (!is_targeted) return std::optional<Setting>();
  ASSIGN_OR_RETURN(const double rank, ValueFor(rank_patterns_, module, rank_));
  ASSIGN_OR_RETURN(const double alpha, ValueFor(alpha_patterns_, module, alpha_));
  return std::optional(
      Setting{.rank = static_cast<int>(rank),
              .scale = static_cast<float>(alpha / (rank_stabilised_ ? std::sqrt(rank) : rank))});
}

}  // namespace reprise
