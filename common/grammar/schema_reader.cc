#include "common/grammar/schema_reader.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "common/base/fault.h"
#include "common/base/json_digits.h"
#include "common/grammar/schema_keywords.h"

namespace reprise::grammar {
namespace {

constexpr int kStepsForSchema = 16;

int CountOf(const Json& count) {
  return static_cast<int>(std::min<long double>(ValueOf(count), kMaxRepeats));
}

// A numeral is parsed wherever its value is needed.
int64_t DigitsOf(const Json& value) { return std::ssize(NumeralOf(value).value_or("")); }

// Whether its `$schema` names a draft before 2020-12.
bool IsOlderDraft(const Json& schema) {
  const Json* draft = FindKeyword(schema, "$schema");
  if (draft == nullptr || !draft->is_string()) return false;
  const auto& name = draft->get_ref<const std::string&>();
  return name.find("draft-0") != std::string::npos || name.find("2019-09") != std::string::npos;
}

// The order of keys does not matter.
bool SameValue(const Json& a, const Json& b, Budget& budget) {
  const size_t bytes = a.is_string() ? a.get_ref<const std::string&>().size() : DigitsOf(a);
  if (!budget.Spend(a.size() + 1 + bytes / 16)) return false;
  if (!a.is_structured() || a.type() != b.type() || a.size() != b.size()) return a == b;
  size_t index = 0;
  for (auto item = a.begin(); item != a.end(); ++item, ++index) {
    if (!budget.Spend(b.size() * (1 + (a.is_array() ? 0 : item.key().size() / 16)))) return false;
    const Json* other = a.is_array() ? &b[index] : FindKeyword(b, item.key());
    if (other == nullptr || !SameValue(*item, *other, budget)) return false;
  }
  return true;
}

// The JSON pointer from `within` to `place`.
std::optional<std::string> PointerTo(const Json& place, const Json& within) {
  if (&place == &within) return "";
  if (!within.is_structured()) return std::nullopt;
  for (const auto& item : within.items()) {
    if (const std::optional<std::string> rest = PointerTo(place, item.value())) {
      return "/" + absl::StrReplaceAll(item.key(), {{"~", "~0"}, {"/", "~1"}}) + *rest;
    }
  }
  return std::nullopt;
}

std::string PercentDecoded(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    const std::string_view hex = text.substr(i + 1, 2);
    uint8_t byte = 0;
    const char* const end = std::from_chars(hex.data(), hex.data() + hex.size(), byte, 16).ptr;
    const bool is_escape = text[i] == '%' && end - hex.data() == 2;
    decoded += is_escape ? static_cast<char>(byte) : text[i];
    if (is_escape) i += 2;
  }
  return decoded;
}

const Json* ChildOf(const Json& parent, const std::string& step) {
  if (!parent.is_array()) return FindKeyword(parent, step);
  size_t index = parent.size();
  std::from_chars(step.data(), step.data() + step.size(), index);
  return index < parent.size() && std::to_string(index) == step ? &parent[index] : nullptr;
}

bool HoldsReference(const Json& value, Budget& budget) {
  if (!value.is_structured() || !budget.Spend(value.size())) return false;
  return FindKeyword(value, "$ref") != nullptr ||
         std::any_of(value.begin(), value.end(),
                     [&](const Json& inner) { return HoldsReference(inner, budget); });
}

}  // namespace

const Json* FindKeyword(const Json& schema, std::string_view keyword) {
  if (!schema.is_object()) return nullptr;
  for (const auto& [key, value] : schema.get_ref<const Json::object_t&>()) {
    if (key == keyword) return &value;
  }
  return nullptr;
}

std::vector<const Json*> Shape::Find(std::string_view keyword) const {
  std::vector<const Json*> values;
  for (const Json* schema : schemas) {
    if (const Json* value = FindKeyword(*schema, keyword)) values.push_back(value);
  }
  return values;
}

int Shape::Least(std::string_view keyword) const {
  int least = 0;
  for (const Json* count : Find(keyword)) least = std::max(least, CountOf(*count));
  return least;
}

int Shape::Most(std::string_view keyword) const {
  int most = kMaxRepeats;
  for (const Json* count : Find(keyword)) most = std::min(most, CountOf(*count));
  return most == kMaxRepeats ? kUnbounded : most;
}

int64_t Shape::StepsToRead() const {
  int64_t steps = 0;
  for (const Json* schema : schemas) {
    for (const Json& value : *schema) steps += 1 + DigitsOf(value);
  }
  return steps;
}

bool IsNumber(const Json& value) { return value.is_number() || NumeralOf(value); }

long double ValueOf(const Json& number) {
  const std::optional<std::string_view> numeral = NumeralOf(number);
  return numeral ? std::strtold(std::string(*numeral).c_str(), nullptr) : number.get<long double>();
}

int TypeOf(const Json& value) {
  if (IsNumber(value)) return ValueOf(value) == std::trunc(ValueOf(value)) ? kInteger : kFraction;
  return TypesNamed(value.type_name());
}

int TypesOf(const Shape& shape) {
  int types = shape.Find("multipleOf").empty() ? kAnyType : kAnyType & ~kFraction;
  for (const Json* names : shape.Find("type")) {
    int named = 0;
    for (const Json& name : *names) named |= TypesNamed(name);  // A string is a list of itself.
    types &= named;
  }
  return types;
}

// A shape in the making.
struct SchemaReader::Expansion {
  struct Fork {
    const Json* branches = nullptr;
    bool exclusive = false;
    Schemas path;  // The schemas that led to it, for the same value.
  };

  Shape shape;
  std::vector<Fork> forks;  // Those still to be taken.
  int forks_taken = 0;
  bool impossible = false;
};

SchemaReader::SchemaReader(const Json& root, std::string_view field, Budget& budget)
    : root_(root), is_older_draft_(IsOlderDraft(root)), field_(field), budget_(budget) {}

SchemaReader::~SchemaReader() = default;

Status SchemaReader::Refuse(const Json& place, std::string_view keyword,
                            std::string_view why) const {
  return WithReason(BadField(field_, "has the keyword '{}' at #{:.300}, which {}", keyword,
                             PointerTo(place, root_).value_or(""), why),
                    Reason::kBadSchema);
}

Status SchemaReader::CheckBudget(const Json& place, std::string_view keyword) const {
  return budget_.exhausted() ? Refuse(place, keyword, "makes the schema too complex") : OkStatus();
}

Status SchemaReader::CheckKeywords(const Json& schema) {
  if (!checked_.insert(&schema).second) return OkStatus();
  for (const auto& [keyword, value] : schema.get_ref<const Json::object_t&>()) {
    if (const std::optional<std::string_view> fault = FindFaultOfKeyword(keyword, value)) {
      return Refuse(value, keyword, *fault);
    }
    if (keyword == "prefixItems" && (is_older_draft_ || IsOlderDraft(schema))) {
      return Refuse(value, keyword, "is not part of the draft that '$schema' names");
    }
  }
  return CheckBase(schema, schema);
}

Status SchemaReader::CheckBase(const Json& schema, const Json& within) {
  for (const std::string_view keyword : {"$id", "id"}) {  // The second is draft 4's.
    const Json* id = &schema == &root_ ? nullptr : FindKeyword(schema, keyword);
    if (id == nullptr || !id->is_string()) continue;
    const auto& name = id->get_ref<const std::string&>();
    if (!name.empty() && name[0] != '#' && HoldsReference(within, budget_)) {
      return Refuse(*id, keyword, "is not supported around a '$ref'");
    }
  }
  return OkStatus();
}

StatusOr<const Json*> SchemaReader::Follow(const Json& reference) {
  const auto& text = reference.get_ref<const std::string&>();
  budget_.Spend(std::ssize(text) / 8);
  const Json*& target = targets_[text];
  if (target != nullptr) return target;
  if (text != "#" && !text.starts_with("#/")) {
    return Refuse(reference, "$ref", "must point into this schema, and begin with \"#/\"");
  }
  const std::string pointer = PercentDecoded(text);
  const Json* place = &root_;
  Schemas around;
  for (size_t at = 1; at < pointer.size() && place != nullptr;) {
    const size_t end = std::min(pointer.find('/', at + 1), pointer.size());
    budget_.Spend(place->size() / 4);
    around.push_back(place);
    place = ChildOf(*place, absl::StrReplaceAll(pointer.substr(at + 1, end - at - 1),
                                                {{"~1", "/"}, {"~0", "~"}}));
    at = end;
  }
  if (place == nullptr || !(place->is_object() || place->is_boolean())) {
    return Refuse(reference, "$ref", "points to no schema");
  }
  for (const Json* outer : around) RETURN_IF_ERROR(CheckBase(*outer, *place));
  return target = place;
}

Status SchemaReader::Include(const Json& schema, Schemas path, Expansion& expansion) {
  Schemas& included = expansion.shape.schemas;
  if (!budget_.Spend(kStepsForSchema + 4 * schema.size() + included.size())) return OkStatus();
  expansion.impossible = expansion.impossible || schema == false;
  if (!schema.is_object() || std::ranges::count(included, &schema) > 0) return OkStatus();
  RETURN_IF_ERROR(CheckKeywords(schema));
  included.push_back(&schema);
  path.push_back(&schema);
  for (const auto& [keyword, value] : schema.get_ref<const Json::object_t&>()) {
    RETURN_IF_ERROR(IncludeKeyword(keyword, value, path, expansion));
  }
  return OkStatus();
}

Status SchemaReader::IncludeKeyword(const std::string& keyword, const Json& value,
                                    const Schemas& path, Expansion& expansion) {
  if ((keyword == "$ref" || keyword == "allOf") && std::ssize(path) > kMaxNesting) {
    return Refuse(value, keyword, fmt::format("combines more than {} deep", kMaxNesting));
  }
  if (keyword == "anyOf" || keyword == "oneOf") {
    expansion.forks.push_back({&value, keyword == "oneOf", path});
  }
  if (keyword == "not") expansion.impossible = true;  // Only `not: {}` gets here.
  if (keyword == "allOf") {
    for (const Json& part : value) RETURN_IF_ERROR(Include(part, path, expansion));
  } else if (keyword == "$ref") {
    ASSIGN_OR_RETURN(const Json* target, Follow(value));
    if (std::ranges::count(path, target) > 0) return Refuse(value, keyword, "leads to itself");
    return Include(*target, path, expansion);
  } else if (keyword == "discriminator" && budget_.Spend(value.size())) {
    const Json* name = FindKeyword(value, "propertyName");
    if (name == nullptr || !name->is_string()) return OkStatus();
    // Pydantic leaves a tag that has a default out of `required`, and then needs it to parse.
    std::unique_ptr<Json>& requirement = discriminators_[name];
    if (!requirement)
      requirement = std::make_unique<Json>(Json{{"required", Json::array({*name})}});
    expansion.shape.schemas.push_back(requirement.get());
  }
  return OkStatus();
}

Status SchemaReader::Expand(Expansion expansion, bool check_overlap, std::vector<Shape>& shapes) {
  if (expansion.impossible || budget_.exhausted()) return OkStatus();
  if (expansion.forks.empty()) {
    budget_.Spend(4 * expansion.shape.StepsToRead());
    shapes.push_back(std::move(expansion.shape));
    return OkStatus();
  }
  const Expansion::Fork fork = std::move(expansion.forks.front());
  expansion.forks.erase(expansion.forks.begin());
  const std::string_view keyword = fork.exclusive ? "oneOf" : "anyOf";
  if (++expansion.forks_taken > kMaxNesting) {
    return Refuse(*fork.branches, keyword, fmt::format("combines more than {} deep", kMaxNesting));
  }
  if (fork.exclusive && check_overlap) {
    RETURN_IF_ERROR(CheckNoOverlap(*fork.branches, fork.path, expansion));
  }
  for (const Json& branch : *fork.branches) {
    budget_.Spend(kStepsForSchema * std::ssize(expansion.forks));
    Expansion taken = expansion;
    RETURN_IF_ERROR(Include(branch, fork.path, taken));
    RETURN_IF_ERROR(Expand(std::move(taken), check_overlap, shapes));
    RETURN_IF_ERROR(CheckBudget(*fork.branches, keyword));
  }
  return OkStatus();
}

StatusOr<std::vector<Shape>> SchemaReader::ShapesOf(const Schemas& schemas) {
  Expansion expansion;
  for (const Json* schema : schemas) RETURN_IF_ERROR(Include(*schema, {}, expansion));
  std::vector<Shape> shapes;
  RETURN_IF_ERROR(Expand(std::move(expansion), /*check_overlap=*/true, shapes));
  return shapes;
}

// `oneOf` is `anyOf` where no value can meet two branches.
Status SchemaReader::CheckNoOverlap(const Json& branches, const Schemas& path,
                                    const Expansion& expansion) {
  for (size_t second = 1; second < branches.size(); ++second) {
    for (size_t first = 0; first < second; ++first) {
      budget_.Spend(kStepsForSchema * std::ssize(expansion.forks));
      Expansion both = expansion;
      RETURN_IF_ERROR(Include(branches[first], path, both));
      RETURN_IF_ERROR(Include(branches[second], path, both));
      ASSIGN_OR_RETURN(const bool apart, HasNoValue(std::move(both), 0));
      RETURN_IF_ERROR(CheckBudget(branches, "oneOf"));
      if (apart) continue;
      return Refuse(branches, "oneOf",
                    fmt::format("has branches {} and {} that one value might both meet; use "
                                "'anyOf', or tell them apart by type or by a required constant",
                                first, second));
    }
  }
  return OkStatus();
}

StatusOr<bool> SchemaReader::HasNoValue(Expansion expansion, int depth) {
  std::vector<Shape> shapes;
  RETURN_IF_ERROR(Expand(std::move(expansion), /*check_overlap=*/false, shapes));
  for (const Shape& shape : shapes) {
    ASSIGN_OR_RETURN(const bool none, HasNoValue(shape, depth));
    if (!none) return false;
  }
  return true;
}

StatusOr<bool> SchemaReader::HasNoValue(const Shape& shape, int depth) {
  constexpr int kDeepestTag = 2;
  const int types = TypesOf(shape);
  if (const auto values = ListedValues(shape)) return values->empty();
  if (types != kObject || depth == kDeepestTag) return types == 0;
  for (const Json* names : shape.Find("required")) {
    for (const Json& name : *names) {
      ASSIGN_OR_RETURN(const Schemas schemas, SchemasOfProperty(shape, name.get<std::string>(),
                                                                Pattern::Reading::kSurely));
      Expansion property;
      for (const Json* schema : schemas) RETURN_IF_ERROR(Include(*schema, {}, property));
      ASSIGN_OR_RETURN(const bool none, HasNoValue(std::move(property), depth + 1));
      if (none) return true;
    }
  }
  return false;
}

std::optional<std::vector<const Json*>> SchemaReader::ListedValues(const Shape& shape) {
  std::vector<std::vector<const Json*>> lists;
  for (const Json* value : shape.Find("const")) lists.push_back({value});
  for (const Json* values : shape.Find("enum")) {
    std::vector<const Json*>& list = lists.emplace_back();
    if (!budget_.Spend(values->size())) break;
    for (const Json& value : *values) list.push_back(&value);
  }
  if (lists.empty()) return std::nullopt;
  std::vector<const Json*> kept = std::move(lists.back());
  lists.pop_back();
  const int types = TypesOf(shape);
  std::erase_if(kept, [&](const Json* value) {
    const auto lacks_it = [&](const std::vector<const Json*>& list) {
      return budget_.exhausted() || std::ranges::none_of(list, [&](const Json* other) {
               return SameValue(*value, *other, budget_);
             });
    };
    return !budget_.Spend(DigitsOf(*value)) || (TypeOf(*value) & types) == 0 ||
           std::ranges::any_of(lists, lacks_it);
  });
  return kept;
}

StatusOr<bool> SchemaReader::MatchPatterns(const Json& patterns, const std::string& name,
                                           Pattern::Reading reading, Schemas& all) {
  using enum Pattern::Reading;
  // The readings agree on such a name, and the wide one is costly.
  const bool is_plain = std::ranges::all_of(name, absl::ascii_isprint);
  bool is_additional = true;
  for (auto item = patterns.begin(); item != patterns.end(); ++item) {
    ASSIGN_OR_RETURN(const Dfa* narrow, NamesOf(item.key(), *item, kSurely));
    ASSIGN_OR_RETURN(const Dfa* wide, NamesOf(item.key(), *item, is_plain ? kSurely : kPerhaps));
    budget_.Spend(std::ssize(name));
    if ((reading == kSurely ? narrow : wide)->Matches(name)) all.push_back(&*item);
    if ((reading == kSurely ? wide : narrow)->Matches(name)) is_additional = false;
  }
  return is_additional;
}

StatusOr<Schemas> SchemaReader::SchemasOfProperty(const Shape& shape, const std::string& name,
                                                  Pattern::Reading reading) {
  Schemas all;
  for (const Json* schema : shape.schemas) {
    if (!budget_.Spend(kStepsForSchema + schema->size() + name.size())) break;
    bool is_additional = true;
    if (const Json* properties = FindKeyword(*schema, "properties")) {
      const auto [index, fresh] = properties_.try_emplace(properties);
      for (auto item = properties->begin(); fresh && item != properties->end(); ++item) {
        index->second[item.key()] = &*item;
      }
      if (const auto found = index->second.find(name); found != index->second.end()) {
        all.push_back(found->second);
        is_additional = false;
      }
    }
    if (const Json* patterns = FindKeyword(*schema, "patternProperties")) {
      ASSIGN_OR_RETURN(const bool unmatched, MatchPatterns(*patterns, name, reading, all));
      is_additional = is_additional && unmatched;
    }
    const Json* others = FindKeyword(*schema, "additionalProperties");
    if (is_additional && others != nullptr) all.push_back(others);
  }
  return all;
}

StatusOr<const Pattern*> SchemaReader::ReadPattern(const std::string& text, const Json& place,
                                                   std::string_view keyword) {
  budget_.Spend(std::ssize(text) / 8);
  if (const auto found = patterns_.find(text); found != patterns_.end()) return &found->second;
  StatusOr<Pattern> pattern = Pattern::Parse(text, Pattern::Extent::kAnywhere, budget_);
  if (!pattern.ok()) return Refuse(place, keyword, MessageOf(pattern.status()));
  return &(patterns_[text] = *std::move(pattern));
}

StatusOr<const Dfa*> SchemaReader::NamesOf(const std::string& text, const Json& place,
                                           Pattern::Reading reading) {
  budget_.Spend(kStepsForSchema + std::ssize(text) / 8);
  const auto [dfa, fresh] = dfas_.try_emplace({text, reading});
  if (fresh) {
    const StatusOr<Pattern> pattern =
        Pattern::Parse(text, Pattern::Extent::kAnywhere, budget_, reading);
    if (!pattern.ok()) return Refuse(place, "patternProperties", MessageOf(pattern.status()));
    dfa->second = pattern->ToDfa(budget_).Minimal(budget_);
  }
  RETURN_IF_ERROR(CheckBudget(place, "patternProperties"));
  return &dfa->second;
}

}  // namespace reprise::grammar
