#include "common/grammar/schema_objects.h"

#include <algorithm>
#include <iterator>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "common/grammar/string_formats.h"

namespace reprise::grammar {
namespace {

// The keys that `propertyNames` allows, if the shape has that keyword.
StatusOr<std::optional<Dfa>> ReadAllowedNames(SchemaReader& reader, const Shape& shape,
                                              Budget& budget) {
  const Schemas schemas = shape.Find("propertyNames");
  if (schemas.empty()) return std::nullopt;
  ASSIGN_OR_RETURN(const std::vector<Shape> shapes, reader.ShapesOf(schemas));
  Dfa barred = Dfa::OfWords({}).Complement();
  for (const Shape& names : shapes) {
    if ((TypesOf(names) & kString) == 0) continue;
    ASSIGN_OR_RETURN(const TextRules rules, ReadTextRules(reader, names));
    Dfa allowed = rules.ToDfa(budget);
    if (const auto values = reader.ListedValues(names)) {
      std::vector<std::string> words;
      for (const Json* value : *values) {
        if (!value->is_string()) continue;
        if (!budget.Spend(8 * std::ssize(words.emplace_back(value->get<std::string>())))) break;
      }
      if (!budget.exhausted()) allowed = allowed.Intersect(Dfa::OfWords(std::move(words)), budget);
    }
    barred = barred.Intersect(allowed.Complement(), budget);
  }
  RETURN_IF_ERROR(reader.CheckBudget(*schemas[0], "propertyNames"));
  return barred.Complement();
}

std::vector<NamedProperty> ListNames(const Shape& shape, Budget& budget) {
  std::vector<NamedProperty> named;
  absl::flat_hash_map<std::string, size_t> places;
  const auto add = [&](const std::string& name, bool required) {
    if (!budget.Spend(16 + std::ssize(name))) return;
    const auto [place, fresh] = places.try_emplace(name, named.size());
    if (fresh) named.push_back({.name = name});
    named[place->second].required |= required;
  };
  for (const Json* properties : shape.Find("properties")) {
    for (auto item = properties->begin(); item != properties->end(); ++item) add(item.key(), false);
  }
  for (const Json* names : shape.Find("required")) {
    for (const Json& name : *names) add(name.get_ref<const std::string&>(), true);
  }
  return named;
}

bool IsImpossible(const OtherProperties& kind) {
  return kind.names.empty() ||
         std::ranges::any_of(kind.schemas, [](const Json* schema) { return *schema == false; });
}

// Divides `kinds` by the patterns of one schema, and adds what that schema asks of each. A name
// that matches a pattern only perhaps is of no kind.
Status ApplySchema(SchemaReader& reader, const Json& schema, Budget& budget,
                   std::vector<OtherProperties>& kinds) {
  using enum Pattern::Reading;
  const Json* rest = FindKeyword(schema, "additionalProperties");
  std::vector<OtherProperties> matched;
  if (const Json* patterns = FindKeyword(schema, "patternProperties")) {
    for (auto item = patterns->begin(); item != patterns->end(); ++item) {
      // The wide reading is costly, and is not needed where no other name can come anyway.
      const bool is_only = patterns->size() == 1 && rest != nullptr && *rest == false;
      ASSIGN_OR_RETURN(const Dfa* inside, reader.NamesOf(item.key(), *item, kSurely));
      ASSIGN_OR_RETURN(const Dfa* wide,
                       reader.NamesOf(item.key(), *item, is_only ? kSurely : kPerhaps));
      std::vector<OtherProperties> split;
      for (std::vector<OtherProperties>* group : {&matched, &kinds}) {
        for (OtherProperties& kind : *group) {
          split.push_back({kind.names.Intersect(*inside, budget), kind.schemas});
          split.back().schemas.push_back(&*item);
          kind.names = kind.names.Without(*wide, budget);
        }
      }
      std::ranges::move(split, std::back_inserter(matched));
      std::erase_if(matched, IsImpossible);
      RETURN_IF_ERROR(reader.CheckBudget(*patterns, "patternProperties"));
    }
  }
  if (rest != nullptr) {
    for (OtherProperties& kind : kinds) kind.schemas.push_back(rest);
  }
  std::ranges::move(matched, std::back_inserter(kinds));
  std::erase_if(kinds, IsImpossible);
  return OkStatus();
}

bool IsClosed(const Json* schema) {
  const Json* rest = FindKeyword(*schema, "additionalProperties");
  return rest != nullptr && *rest == false && FindKeyword(*schema, "patternProperties") == nullptr;
}

}  // namespace

StatusOr<ObjectKeys> ReadObjectKeys(SchemaReader& reader, const Shape& shape, Budget& budget) {
  static const Json nothing = false;
  ASSIGN_OR_RETURN(const std::optional<Dfa> allowed, ReadAllowedNames(reader, shape, budget));
  ObjectKeys keys{.named = ListNames(shape, budget)};
  std::vector<std::string> names;
  int64_t characters = 0;
  for (NamedProperty& property : keys.named) {
    ASSIGN_OR_RETURN(property.schemas,
                     reader.SchemasOfProperty(shape, property.name, Pattern::Reading::kPerhaps));
    if (allowed && !allowed->Matches(property.name)) property.schemas = {&nothing};
    characters += std::ssize(names.emplace_back(property.name));
  }
  if (std::ranges::any_of(shape.schemas, IsClosed) || !budget.Spend(16 * characters)) return keys;

  Dfa unnamed = Dfa::OfWords(std::move(names)).Complement();
  keys.others.push_back({allowed ? unnamed.Intersect(*allowed, budget) : std::move(unnamed)});
  for (const Json* schema : shape.schemas) {
    RETURN_IF_ERROR(ApplySchema(reader, *schema, budget, keys.others));
  }
  return keys;
}

StatusOr<TextRules> ReadTextRules(SchemaReader& reader, const Shape& shape) {
  TextRules rules{.least = shape.Least("minLength"), .most = shape.Most("maxLength")};
  const auto add = [&](const Pattern* pattern) {
    if (pattern != nullptr && std::ranges::count(rules.patterns, pattern) == 0) {
      rules.patterns.push_back(pattern);
    }
  };
  for (const Json* text : shape.Find("pattern")) {
    ASSIGN_OR_RETURN(const Pattern* pattern,
                     reader.ReadPattern(text->get_ref<const std::string&>(), *text, "pattern"));
    add(pattern);
  }
  for (const Json* name : shape.Find("format")) {
    const StatusOr<const Pattern*> format = FindStringFormat(name->get_ref<const std::string&>());
    if (!format.ok()) return reader.Refuse(*name, "format", MessageOf(format.status()));
    add(*format);
  }
  return rules;
}

}  // namespace reprise::grammar
