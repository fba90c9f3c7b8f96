// What an adapter_config.json says, as peft 0.22 reads it.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/json.h"
#include "common/base/status.h"
#include "worker/adapters/python_regex.h"

namespace reprise {

// A module is named as in transformers, such as "model.layers.0.self_attn.q_proj".
class PeftConfig {
 public:
  struct Setting {
    int rank = 0;
    float scale = 0;
  };

  // UNIMPLEMENTED names a key that asks for more than plain LoRA, or that is set and unknown.
  static StatusOr<PeftConfig> Parse(const Json& config);

  // Empty if peft would put no adapter on that linear module.
  StatusOr<std::optional<Setting>> For(std::string_view module) const;

 private:
  // Either one expression, or the endings of names.
  struct Modules {
    std::optional<PythonRegex> expression;
    std::set<std::string, std::less<>> endings;

    static StatusOr<Modules> Parse(const Json& config, std::string_view key);
    StatusOr<bool> Include(std::string_view module) const;
  };
  // The first expression that matches the end of a module's name gives its value.
  using Patterns = std::vector<std::pair<PythonRegex, double>>;

  Status ParseLayers(const Json& config);
  StatusOr<bool> Targets(std::string_view module) const;

  int rank_ = 0;
  double alpha_ = 0;
  bool rank_stabilised_ = false;
  Patterns rank_patterns_;
  Patterns alpha_patterns_;
  Modules targets_;
  Modules excluded_;
  std::vector<PythonRegex> layers_;  // If there are any, an ending counts only where one matches.
};

}  // namespace reprise
