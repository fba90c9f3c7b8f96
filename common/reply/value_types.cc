#include "common/reply/value_types.h"

#include <nlohmann/json.hpp>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/base/json_digits.h"
#include "common/base/json_fields.h"

namespace reprise {
namespace {

ValueTypes TypeNamed(const Json& name) {
  static constexpr std::pair<const char*, ValueTypes> kNames[] = {
      {"string", kStringType},
      {"integer", kIntegerType},
      {"number", kIntegerType | kFractionType},
      {"boolean", kBooleanType},
      {"null", kNullType},
      {"array", kArrayType},
      {"object", kObjectType}};
  for (const auto& [known, types] : kNames) {
    if (name == known) return types;
  }
  return kAnyType;
}

ValueTypes TypeOfValue(const Json& value) { return TypeOfJson(DumpJsonWithDigits(value)); }

std::span<const Json> ListIn(const Json& schema, std::string_view keyword) {
  const Json* list = Member(schema, keyword);
  if (list == nullptr || !list->is_array()) return {};
  return list->get_ref<const Json::array_t&>();
}

class SchemaWalker {
 public:
  explicit SchemaWalker(const Json& root) : root_(root) {}

  // The schema, and all that apply to the same value as it does.
  std::vector<const Json*> Parts() {
    std::vector<const Json*> parts = {&root_};
    absl::flat_hash_set<const Json*> seen = {&root_};
    const auto add = [&](const Json* part) {
      if (part != nullptr && seen.insert(part).second) parts.push_back(part);
    };
    for (size_t next = 0; next < parts.size();) {
      const Json& part = *parts[next++];
      add(Referred(part));
      for (const std::string_view keyword : {"allOf", "anyOf", "oneOf"}) {
        for (const Json& branch : ListIn(part, keyword)) add(&branch);
      }
    }
    return parts;
  }

  ValueTypes TypesOf(const Json& schema, int depth = 0) {
    if (!schema.is_object() || depth > kDefaultJsonDepth) return kAnyType;
    // A schema that refers to itself finds this entry.
    if (const auto [known, is_new] = types_.try_emplace(&schema, kAnyType); !is_new) {
      return known->second;
    }
    const auto types_of = [&](const Json& part) { return TypesOf(part, depth + 1); };
    ValueTypes types = OwnTypes(schema) & Union(ListIn(schema, "anyOf"), types_of) &
                       Union(ListIn(schema, "oneOf"), types_of);
    for (const Json& part : ListIn(schema, "allOf")) types &= types_of(part);
    if (const Json* referred = Referred(schema)) types &= types_of(*referred);
    if (const Json* nullable = Member(schema, "nullable"); nullable && *nullable == true) {
      types |= kNullType;
    }
    return types_[&schema] = types;
  }

 private:
  template <typename TypesOfItem>
  static ValueTypes Union(std::span<const Json> items, TypesOfItem types_of) {
    ValueTypes types = items.empty() ? kAnyType : 0;
    for (const Json& item : items) types |= types_of(item);
    return types;
  }

  static ValueTypes OwnTypes(const Json& schema) {
    ValueTypes types =
        Union(ListIn(schema, "type"), TypeNamed) & Union(ListIn(schema, "enum"), TypeOfValue);
    if (const Json* type = Member(schema, "type")) types &= TypeNamed(*type);
    // To Member, null is absent.
    if (const auto only = schema.find("const"); only != schema.end()) types &= TypeOfValue(*only);
    return types;
  }

  const Json* Referred(const Json& schema) {
    const std::string pointer = JsonFields(schema).String("$ref").value_or("");
    if (pointer == "#") return &root_;
    if (!pointer.starts_with("#/")) return nullptr;
    const Json* target = &root_;
    for (const absl::string_view step : absl::StrSplit(pointer.substr(2), '/')) {
      target = Child(*target, absl::StrReplaceAll(step, {{"~1", "/"}, {"~0", "~"}}));
      if (target == nullptr) break;
    }
    return target;
  }

  // The library finds a key in linear time, so each object is indexed once.
  const Json* Child(const Json& parent, const std::string& key) {
    if (size_t index = 0; parent.is_array()) {
      return absl::SimpleAtoi(key, &index) && index < parent.size() ? &parent[index] : nullptr;
    }
    const auto [entry, is_new] = children_.try_emplace(&parent);
    auto& children = entry->second;
    if (is_new) {
      for (const auto& member : parent.items()) children[member.key()] = &member.value();
    }
    const auto child = children.find(key);
    return child == children.end() ? nullptr : child->second;
  }

  const Json& root_;
  absl::flat_hash_map<const Json*, ValueTypes> types_;
  absl::flat_hash_map<const Json*, absl::flat_hash_map<std::string, const Json*>> children_;
};

// A declaration that names no type adds nothing to one that does.
void Widen(ValueTypes& types, ValueTypes more) {
  if (more != kAnyType && more != 0) types = types == kAnyType ? more : types | more;
}

}  // namespace

ValueTypes TypeOfJson(std::string_view json) {
  if (json.starts_with('"')) return kStringType;
  if (json.starts_with('[')) return kArrayType;
  if (json.starts_with('{')) return kObjectType;
  if (json == "null") return kNullType;
  if (json == "true" || json == "false") return kBooleanType;
  return json.find_first_of(".eE") == std::string_view::npos ? kIntegerType : kFractionType;
}

ArgumentTypes::ArgumentTypes(const Json& schema) {
  SchemaWalker walker(schema);
  for (const Json* part : walker.Parts()) {
    if (const Json* properties = Member(*part, "properties")) {
      for (const auto& property : properties->items()) {
        Widen(listed_.try_emplace(property.key(), kAnyType).first->second,
              walker.TypesOf(property.value()));
      }
    }
    if (const Json* patterns = Member(*part, "patternProperties")) {
      for (const Json& pattern : *patterns) Widen(others_, walker.TypesOf(pattern));
    }
    if (const Json* others = Member(*part, "additionalProperties")) {
      Widen(others_, walker.TypesOf(*others));
    }
  }
}

ValueTypes ArgumentTypes::Of(const std::string& argument) const {
  const auto types = listed_.find(argument);
  return types == listed_.end() ? others_ : types->second;
}

}  // namespace reprise
