#include "common/grammar/look_alikes.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <string_view>
#include <utility>
#include <vector>

namespace reprise::grammar {
namespace {

// The types of which a shape admits every value.
int WholeTypes(SchemaReader& reader, const Shape& shape) {
  if (const auto values = reader.ListedValues(shape)) {
    return std::ranges::any_of(*values, [](const Json* value) { return value->is_null(); }) ? kNull
                                                                                            : 0;
  }
  int types = TypesOf(shape);
  const auto narrowed_by = [&](int narrowed, std::initializer_list<std::string_view> keywords) {
    for (const std::string_view keyword : keywords) {
      if (!shape.Find(keyword).empty()) types &= ~narrowed;
    }
  };
  narrowed_by(kInteger | kFraction,
              {"exclusiveMaximum", "exclusiveMinimum", "maximum", "minimum", "multipleOf"});
  narrowed_by(kArray, {"items", "maxItems", "minItems", "prefixItems", "uniqueItems"});
  narrowed_by(kObject, {"additionalProperties", "maxProperties", "minProperties",
                        "patternProperties", "properties", "propertyNames", "required"});
  return types;
}

}  // namespace

StatusOr<std::string> PatternAgainstLookAlikes(SchemaReader& reader, const Schemas& schemas,
                                               int types) {
  static constexpr std::pair<int, std::string_view> kLooks[] = {
      {kNull, "null|None"},
      {kBoolean, "[tT]rue|[fF]alse"},
      {kInteger, "-?(0|[1-9][0-9]*)"},
      {kFraction, R"(-?(0|[1-9][0-9]*)(\.[0-9]+|(\.[0-9]+)?[eE][+-]?[0-9]+))"},
      {kArray, R"(\[[\s\S]*\])"},
      {kObject, R"(\{[\s\S]*\})"}};
  if (types == 0) return "";
  ASSIGN_OR_RETURN(const std::vector<Shape> shapes, reader.ShapesOf(schemas));
  for (const Shape& shape : shapes) types &= ~WholeTypes(reader, shape);
  std::vector<std::string_view> looks;
  for (const auto& [type, look] : kLooks) {
    if ((types & type) != 0) looks.push_back(look);
  }
  if (looks.empty()) return "";
  return fmt::format(R"(^(?![ \t\r\n]*({})[ \t\r\n]*$))", fmt::join(looks, "|"));
}

}  // namespace reprise::grammar
