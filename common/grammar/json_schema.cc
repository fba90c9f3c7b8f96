#include "common/grammar/json_schema.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "common/base/fault.h"
#include "common/grammar/json_number.h"
#include "common/grammar/json_syntax.h"
#include "common/grammar/look_alikes.h"
#include "common/grammar/schema_objects.h"
#include "common/text/utf8.h"

namespace reprise::grammar {
namespace {

// Calls `visit(bound, is_floor, exclusive)` for each of a shape's bounds on numbers.
template <typename Visit>
void ForEachBound(const Shape& shape, const Visit& visit) {
  for (const Json* schema : shape.schemas) {
    for (const bool floor : {true, false}) {
      const Json* plain = FindKeyword(*schema, floor ? "minimum" : "maximum");
      const Json* exclusive = FindKeyword(*schema, floor ? "exclusiveMinimum" : "exclusiveMaximum");
      if (plain != nullptr) visit(*plain, floor, exclusive != nullptr && *exclusive == true);
      if (exclusive != nullptr && IsNumber(*exclusive)) visit(*exclusive, floor, true);
    }
  }
}

bool AdmitsNumber(const Shape& shape, long double number) {
  bool admits = std::ranges::all_of(shape.Find("multipleOf"), [&](const Json* factor) {
    return std::fmod(number, ValueOf(*factor)) == 0;
  });
  ForEachBound(shape, [&](const Json& bound, bool floor, bool exclusive) {
    const long double margin = floor ? number - ValueOf(bound) : ValueOf(bound) - number;
    admits = admits && (exclusive ? margin > 0 : margin >= 0);
  });
  return admits;
}

// What an array's item at `index` must meet.
Schemas SchemasOfItem(const Shape& shape, size_t index) {
  Schemas all;
  for (const Json* schema : shape.schemas) {
    const Json* first = FindKeyword(*schema, "prefixItems");
    const Json* rest = FindKeyword(*schema, "items");
    if (first != nullptr && index < first->size()) all.push_back(&(*first)[index]);
    if (rest != nullptr && rest->is_array()) {  // As drafts before 2020 have it.
      rest = index < rest->size() ? &(*rest)[index] : FindKeyword(*schema, "additionalItems");
    } else if (first != nullptr && index < first->size()) {
      rest = nullptr;
    }
    if (rest != nullptr) all.push_back(rest);
  }
  return all;
}

class SchemaTranslator {
 public:
  SchemaTranslator(Grammar& grammar, SchemaReader& reader, const ValueStyle& style)
      : grammar_(grammar), reader_(reader), syntax_(grammar, style) {}

  // The values of `types` that meet `schemas`. The part is empty until Finish.
  Part Value(Schemas schemas, int types = kAnyType) {
    const auto [place, fresh] = values_.try_emplace({std::move(schemas), types});
    if (fresh) {
      place->second = grammar_.Declare();
      pending_.push_back(&*place);
    }
    return place->second;
  }

  Status Finish() {
    for (; !pending_.empty() && !grammar_.budget().exhausted(); pending_.pop_front()) {
      const auto& [wanted, part] = *pending_.front();
      ASSIGN_OR_RETURN(const std::vector<Shape> shapes, reader_.ShapesOf(wanted.first));
      std::vector<Part> choices;
      for (const Shape& shape : shapes) {
        if (grammar_.budget().exhausted()) break;
        RETURN_IF_ERROR(AddShape(shape, wanted.second & TypesOf(shape), choices));
      }
      grammar_.Define(part, std::move(choices));
    }
    return OkStatus();
  }

 private:
  using Values = std::map<std::pair<Schemas, int>, Part>;

  Status AddShape(const Shape& shape, int types, std::vector<Part>& choices) {
    if (const auto values = reader_.ListedValues(shape)) {
      return AddListed(shape, *values, types, choices);
    }
    if ((types & kNull) != 0) choices.push_back(grammar_.Text("null"));
    if ((types & kBoolean) != 0) {
      choices.insert(choices.end(), {grammar_.Text("true"), grammar_.Text("false")});
    }
    if ((types & kInteger) != 0) {
      ASSIGN_OR_RETURN(choices.emplace_back(), Number(shape, (types & kFraction) != 0));
    }
    if ((types & kString) != 0) {
      ASSIGN_OR_RETURN(choices.emplace_back(), String(shape));
    }
    if ((types & kArray) != 0) {
      ASSIGN_OR_RETURN(choices.emplace_back(), Array(shape));
    }
    if ((types & kObject) != 0) {
      ASSIGN_OR_RETURN(choices.emplace_back(), Object(shape));
    }
    return OkStatus();
  }

  Status AddListed(const Shape& shape, const std::vector<const Json*>& values, int types,
                   std::vector<Part>& choices) {
    ASSIGN_OR_RETURN(const TextRules rules, ReadTextRules(reader_, shape));
    std::optional<Dfa> texts;
    if (!rules.patterns.empty()) texts = TextRules{rules.patterns}.ToDfa(grammar_.budget());
    const int64_t steps = shape.StepsToRead();
    for (const Json* value : values) {
      if (!grammar_.budget().Spend(steps)) break;
      if ((TypeOf(*value) & types) == 0) continue;
      if (IsNumber(*value) && !AdmitsNumber(shape, ValueOf(*value))) continue;
      if (value->is_string()) {
        const auto& text = value->get_ref<const std::string&>();
        const int length = static_cast<int>(CountCodePoints(text));
        const bool fits =
            length >= rules.least && (rules.most == kUnbounded || length <= rules.most);
        if (!grammar_.budget().Spend(length) || !fits || (texts && !texts->Matches(text))) continue;
      }
      if (value->is_structured()) RETURN_IF_ERROR(RefuseRulesOfStructures(shape));
      choices.push_back(syntax_.Literal(*value));
    }
    return OkStatus();
  }

  Status RefuseRulesOfStructures(const Shape& shape) const {
    for (const std::string_view keyword :
         {"additionalProperties", "items", "maxItems", "maxProperties", "minItems", "minProperties",
          "patternProperties", "prefixItems", "properties", "propertyNames", "required",
          "uniqueItems"}) {
      if (const std::vector<const Json*> found = shape.Find(keyword); !found.empty()) {
        return reader_.Refuse(*found[0], keyword, "is not supported on an 'enum' or a 'const'");
      }
    }
    return OkStatus();
  }

  StatusOr<Part> Number(const Shape& shape, bool fractions) {
    NumberRange range;
    bool bounded = false;
    ForEachBound(shape, [&](const Json& bound, bool floor, bool exclusive) {
      floor ? range.RaiseFloor(bound, exclusive) : range.LowerCeiling(bound, exclusive);
      bounded = true;
    });
    std::vector<const Json*> factors = shape.Find("multipleOf");
    std::erase_if(factors, [](const Json* factor) { return *factor == 1; });
    if (!factors.empty()) {
      const std::optional<Part> multiples =
          range.AddMultiples(grammar_, factors[0]->get<int64_t>());
      if (multiples && factors.size() == 1) return *multiples;
      return reader_.Refuse(*factors.back(), "multipleOf",
                            "is supported only once, between bounds that leave up to 1000 values");
    }
    const auto add = [&] {
      return fractions ? range.AddNumbers(grammar_) : range.AddIntegers(grammar_);
    };
    if (bounded) return add();
    std::optional<Part>& any = fractions ? any_number_ : any_integer_;
    if (!any) any = add();
    return *any;
  }

  StatusOr<Part> String(const Shape& shape) {
    ASSIGN_OR_RETURN(const TextRules rules, ReadTextRules(reader_, shape));
    const Part string = syntax_.String(rules);
    for (const std::string_view keyword : {"maxLength", "pattern", "format"}) {
      for (const Json* value : shape.Find(keyword)) {
        RETURN_IF_ERROR(reader_.CheckBudget(*value, keyword));
      }
    }
    return string;
  }

  StatusOr<Part> Array(const Shape& shape) {
    const int least = shape.Least("minItems");
    const int most = shape.Most("maxItems");
    for (const Json* unique : shape.Find("uniqueItems")) {
      if (*unique == false || most == 0 || most == 1) continue;
      return reader_.Refuse(*unique, "uniqueItems", "is not supported");
    }
    if (most != kUnbounded && most < least) return grammar_.Choice({});
    int own = 1;  // How many items come before those that are all alike and follow a comma.
    for (const std::string_view keyword : {"prefixItems", "items"}) {
      for (const Json* list : shape.Find(keyword)) {
        if (list->is_array()) own = std::max<int>(own, list->size());
      }
    }
    if (most != kUnbounded) own = std::min(own, most);
    const Part more = grammar_.Sequence({syntax_.comma(), Value(SchemasOfItem(shape, own))});
    Part rest =
        grammar_.Repeat(more, std::max(least - own, 0), most == kUnbounded ? most : most - own);
    const int64_t steps = shape.StepsToRead();
    for (int i = own - 1; i >= 0 && grammar_.budget().Spend(steps); --i) {
      rest = grammar_.Sequence({Value(SchemasOfItem(shape, i)), rest});
      if (i > 0) rest = grammar_.Repeat(grammar_.Sequence({syntax_.comma(), rest}), i < least, 1);
    }
    return syntax_.Enclosed("[]", own > 0 ? rest : grammar_.Choice({}), least == 0);
  }

  // What may come at one place in an object, after some number of members.
  struct Continuation {
    Part member{};  // A member, and all that follows it.
    bool may_end = false;
  };

  Part AfterMember(const Continuation& next) {
    return grammar_.Repeat(grammar_.Sequence({syntax_.comma(), next.member}), !next.may_end, 1);
  }

  // Works back from the last property, with a continuation for each count of members that matters.
  StatusOr<Part> Object(const Shape& shape) {
    ASSIGN_OR_RETURN(const ObjectKeys keys, ReadObjectKeys(reader_, shape, grammar_.budget()));
    const int required = std::ranges::count_if(keys.named, &NamedProperty::required);
    const int wanted = shape.Least("minProperties");
    const int least = wanted > required ? wanted : 0;
    const int most = shape.Most("maxProperties");
    if (least > std::ssize(keys.named) + 1 && !keys.others.empty()) {
      return reader_.Refuse(*shape.Find("minProperties")[0], "minProperties",
                            "is not supported where it needs several keys that have no names");
    }
    const int top = std::min<int>(most == kUnbounded ? least : most, keys.named.size());
    std::vector<Continuation> next = OtherMembers(keys.others, top, least, most);
    for (size_t i = keys.named.size(); i > 0; --i) {
      const NamedProperty& property = keys.named[i - 1];
      const Part key = syntax_.Key(property.name);
      const Part value = Value(property.schemas);
      for (int count = 0; count <= top && !grammar_.budget().exhausted(); ++count) {
        std::vector<Part> members;
        if (count != most) {
          members.push_back(
              grammar_.Sequence({key, value, AfterMember(next[std::min(count + 1, top)])}));
        }
        if (!property.required) members.push_back(next[count].member);
        next[count] = {grammar_.Choice(members), next[count].may_end && !property.required};
      }
    }
    return syntax_.Enclosed("{}", next[0].member, next[0].may_end);
  }

  // Such keys may repeat, so only the first of them counts toward `least`.
  std::vector<Continuation> OtherMembers(const std::vector<OtherProperties>& others, int top,
                                         int least, int most) {
    std::vector<Part> kinds(others.size());
    std::ranges::transform(others, kinds.begin(), [&](const OtherProperties& kind) {
      return grammar_.Sequence({syntax_.Key(kind.names), Value(kind.schemas)});
    });
    const Part other = grammar_.Choice(std::move(kinds));
    const Part another = grammar_.Sequence({syntax_.comma(), other});
    std::vector<Continuation> next(top + 1);
    for (int count = 0; count <= top; ++count) {
      const int more = most == kUnbounded ? most : most - count - 1;
      next[count] = {count != most && count + 1 >= least
                         ? grammar_.Sequence({other, grammar_.Repeat(another, 0, more)})
                         : grammar_.Choice({}),
                     count >= least};
    }
    return next;
  }

  Grammar& grammar_;
  SchemaReader& reader_;
  JsonSyntax syntax_;
  Values values_;
  std::deque<const Values::value_type*> pending_;
  std::optional<Part> any_number_;
  std::optional<Part> any_integer_;
};

Status CheckIsSchema(const Json& schema, std::string_view field) {
  if (schema.is_object() || schema.is_boolean()) return OkStatus();
  return WithReason(BadField(field, "must be a JSON schema, which is an object"),
                    Reason::kBadSchema);
}

// The one shape of the objects that a schema admits.
StatusOr<Shape> ShapeOfArguments(SchemaReader& reader, const Json& schema, std::string_view field) {
  ASSIGN_OR_RETURN(std::vector<Shape> shapes, reader.ShapesOf({&schema}));
  std::erase_if(shapes, [](const Shape& shape) { return (TypesOf(shape) & kObject) == 0; });
  if (shapes.empty()) return WithReason(BadField(field, "admits no object"), Reason::kBadSchema);
  std::vector<std::string_view> refused = {"const", "enum", "maxProperties", "minProperties"};
  if (shapes.size() > 1) refused.insert(refused.end(), {"anyOf", "oneOf"});
  for (const std::string_view keyword : refused) {
    if (const std::vector<const Json*> found = shapes[0].Find(keyword); !found.empty()) {
      return reader.Refuse(*found[0], keyword,
                           "is not supported on the arguments as a whole, in this model's format");
    }
  }
  return std::move(shapes[0]);
}

}  // namespace

StatusOr<Part> AddJsonValue(Grammar& grammar, const Json& schema, std::string_view field,
                            const ValueStyle& style) {
  RETURN_IF_ERROR(CheckIsSchema(schema, field));
  SchemaReader reader(schema, field, grammar.budget());
  SchemaTranslator translator(grammar, reader, style);
  const Part value = translator.Value({&schema}, style.only_objects ? kObject : kAnyType);
  RETURN_IF_ERROR(translator.Finish());
  RETURN_IF_ERROR(grammar.CheckSize(field));
  return value;
}

StatusOr<std::vector<Argument>> AddArguments(
    Grammar& grammar, const Json& schema, std::string_view field, const RawStrings& strings,
    absl::FunctionRef<int(const std::string&)> mistakable) {
  RETURN_IF_ERROR(CheckIsSchema(schema, field));
  SchemaReader reader(schema, field, grammar.budget());
  ASSIGN_OR_RETURN(const Shape shape, ShapeOfArguments(reader, schema, field));
  ASSIGN_OR_RETURN(const ObjectKeys keys, ReadObjectKeys(reader, shape, grammar.budget()));
  SchemaTranslator raw(grammar, reader, {.raw_strings = strings});
  SchemaTranslator json(grammar, reader, {});
  std::deque<Json> exclusions;
  std::vector<Argument> arguments;
  arguments.reserve(keys.named.size());
  for (const NamedProperty& property : keys.named) {
    Schemas of_string = property.schemas;
    ASSIGN_OR_RETURN(const std::string pattern,
                     PatternAgainstLookAlikes(reader, of_string, mistakable(property.name)));
    if (!pattern.empty()) of_string.push_back(&exclusions.emplace_back(Json{{"pattern", pattern}}));
    arguments.push_back({property.name, property.required, raw.Value(of_string, kString),
                         json.Value(property.schemas, kAnyType & ~kString)});
  }
  RETURN_IF_ERROR(raw.Finish());
  RETURN_IF_ERROR(json.Finish());
  RETURN_IF_ERROR(grammar.CheckSize(field));
  return arguments;
}

}  // namespace reprise::grammar
