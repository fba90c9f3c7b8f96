#include "common/grammar/schema_keywords.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <string>

#include "common/grammar/schema_reader.h"

namespace reprise::grammar {
namespace {

constexpr size_t kTypeNames = 7;

struct Form {
  bool (*accepts)(const Json&);
  std::string_view fault;
};

bool IsSchema(const Json& value) { return value.is_object() || value.is_boolean(); }
bool IsListOf(const Json& value, bool (*accepts)(const Json&)) {
  return value.is_array() && std::all_of(value.begin(), value.end(), accepts);
}
bool IsText(const Json& value) { return value.is_string(); }
bool IsCount(const Json& value) { return TypeOf(value) == kInteger && ValueOf(value) >= 0; }
bool IsTypeName(const Json& value) { return TypesNamed(value) != 0; }

constexpr Form kNever = {[](const Json&) { return false; }, "is not supported"};
constexpr Form kText = {IsText, "must be a string"};
constexpr Form kNumeric = {IsNumber, "must be a number"};
constexpr Form kSchema = {IsSchema, "must be a schema"};
constexpr Form kSchemas = {[](const Json& value) { return IsListOf(value, IsSchema); },
                           "must be a list of schemas"};
constexpr Form kNamedSchemas = {[](const Json& value) {
                                  return value.is_object() &&
                                         std::all_of(value.begin(), value.end(), IsSchema);
                                },
                                "must be an object of schemas"};
constexpr Form kCount = {IsCount, "must be a whole number"};
// Draft 4 has a flag here, for the bound beside it.
constexpr Form kExclusiveBound = {
    [](const Json& value) { return IsNumber(value) || value.is_boolean(); }, kNumeric.fault};
constexpr Form kOnlyIfVacuous = {
    [](const Json& value) { return value == true || (value.is_object() && value.empty()); },
    kNever.fault};

const std::map<std::string_view, Form>& Forms() {
  static const std::map<std::string_view, Form> forms = {
      {"$dynamicRef", kNever},
      {"$recursiveRef", kNever},
      {"$ref", kText},
      {"additionalItems", kSchema},
      {"additionalProperties", kSchema},
      {"allOf", kSchemas},
      {"anyOf", kSchemas},
      {"contains", kNever},
      {"dependencies", kOnlyIfVacuous},
      {"dependentRequired", kOnlyIfVacuous},
      {"dependentSchemas", kOnlyIfVacuous},
      {"disallow", kNever},
      {"divisibleBy", kNever},
      {"enum", {[](const Json& value) { return value.is_array(); }, "must be a list"}},
      {"exclusiveMaximum", kExclusiveBound},
      {"exclusiveMinimum", kExclusiveBound},
      {"extends", kNever},
      {"format", kText},
      {"if", kNever},
      {"items",
       {[](const Json& value) { return IsSchema(value) || IsListOf(value, IsSchema); },
        kSchema.fault}},
      {"maxItems", kCount},
      {"maxLength", kCount},
      {"maxProperties", kCount},
      {"maximum", kNumeric},
      {"minItems", kCount},
      {"minLength", kCount},
      {"minProperties", kCount},
      {"minimum", kNumeric},
      {"multipleOf",
       {[](const Json& value) {
          return value.is_number() && IsCount(value) && value > 0 && value < 1e18;
        },
        "is supported only for whole numbers"}},
      {"not", kOnlyIfVacuous},
      {"oneOf", kSchemas},
      {"pattern", kText},
      {"patternProperties", kNamedSchemas},
      {"prefixItems", kSchemas},
      {"properties", kNamedSchemas},
      {"propertyNames", kSchema},
      {"required",
       {[](const Json& value) { return IsListOf(value, IsText); }, "must be a list of names"}},
      {"type",
       {[](const Json& value) {
          return IsTypeName(value) || (value.size() <= kTypeNames && IsListOf(value, IsTypeName));
        },
        "must name up to 7 JSON types, such as \"string\", \"number\" and \"object\""}},
      {"unevaluatedItems", kOnlyIfVacuous},
      {"unevaluatedProperties", kOnlyIfVacuous},
      {"uniqueItems", {[](const Json& value) { return value.is_boolean(); }, "must be a boolean"}},
  };
  return forms;
}

}  // namespace

std::optional<std::string_view> FindFaultOfKeyword(std::string_view keyword, const Json& value) {
  const auto form = Forms().find(keyword);
  if (form == Forms().end() || form->second.accepts(value)) return std::nullopt;
  return form->second.fault;
}

int TypesNamed(const Json& name) {
  static const std::map<std::string_view, int> types = {
      {"null", kNull},     {"boolean", kBoolean}, {"integer", kInteger},
      {"string", kString}, {"array", kArray},     {"number", kInteger | kFraction},
      {"object", kObject}};
  const auto found =
      name.is_string() ? types.find(name.get_ref<const std::string&>()) : types.end();
  return found == types.end() ? 0 : found->second;
}

}  // namespace reprise::grammar
