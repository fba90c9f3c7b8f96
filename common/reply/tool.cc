#include "common/reply/tool.h"

#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "common/base/json_digits.h"
#include "common/base/json_fields.h"

namespace reprise {
namespace {

StatusOr<bool> IsStrict(const Json& owner, const std::string& field) {
  const Json* strict = Member(owner, "strict");
  if (strict == nullptr) return false;
  if (!strict->is_boolean()) return BadMember(field + ".strict", strict, "true or false");
  return strict->get<bool>();
}

StatusOr<Tool> ReadTool(const std::string& text, const std::string& field) {
  ASSIGN_OR_RETURN(Json parsed,
                   ParseJsonKeepingDigits(text.empty() ? "{}" : text, KeepDigits::kWhereLost,
                                          std::numeric_limits<int>::max()));
  const auto outer = std::make_shared<const Json>(std::move(parsed));
  if (const Json* type = Member(*outer, "type"); type != nullptr && *type != "function") {
    return BadMember(field + ".type", type, "\"function\"");
  }
  const Json* inner = Member(*outer, "function");
  const Json& function = inner != nullptr ? *inner : *outer;
  Tool tool = {.name = JsonFields(function).String("name").value_or(""),
               .parameters = std::shared_ptr<const Json>(outer, Member(function, "parameters")),
               .field = inner != nullptr ? field + ".function" : field};
  ASSIGN_OR_RETURN(const bool is_outer_strict, IsStrict(*outer, field));
  ASSIGN_OR_RETURN(const bool is_inner_strict, IsStrict(function, tool.field));
  tool.is_strict = is_outer_strict || is_inner_strict;
  return tool;
}

}  // namespace

StatusOr<std::vector<Tool>> ReadTools(const std::vector<std::string>& definitions) {
  std::vector<Tool> tools;
  for (const std::string& text : definitions) {
    ASSIGN_OR_RETURN(Tool tool, ReadTool(text, fmt::format("tools[{}]", tools.size())));
    tools.push_back(std::move(tool));
  }
  return tools;
}

}  // namespace reprise
