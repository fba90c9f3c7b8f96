#include "common/reply/call_grammar.h"

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/base/fault.h"
#include "common/base/json_fields.h"
#include "common/grammar/json_schema.h"
#include "common/grammar/schema_reader.h"
#include "common/reply/call_reader.h"
#include "common/reply/value_types.h"

namespace reprise {
namespace {

using grammar::CharacterSet;
using grammar::Part;

constexpr std::string_view kLettersAndDigits =
    "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
constexpr std::string_view kDigits = kLettersAndDigits.substr(0, 10);

// The JsonTypes that BareValue may take a string for, where it reads an argument of these types.
int MistakableTypes(ValueTypes allowed) {
  static constexpr std::pair<ValueTypes, int> kTypes[] = {
      {kNullType, grammar::kNull},       {kBooleanType, grammar::kBoolean},
      {kIntegerType, grammar::kInteger}, {kFractionType, grammar::kFraction},
      {kArrayType, grammar::kArray},     {kObjectType, grammar::kObject}};
  int types = 0;
  for (const auto& [read, written] : kTypes) {
    if ((allowed & read) != 0 || (allowed & kStringType) == 0) types |= written;
  }
  return types;
}

class CallGrammar {
 public:
  CallGrammar(MarkParts& marks, const CallFormat& format, CallRules rules)
      : marks_(marks), g_(marks.grammar()), format_(format), rules_(rules) {}

  StatusOr<Part> Calls(std::span<const Tool> tools) {
    const Part before_arguments = g_.Sequence({Id(), marks_.Mark(format_.arguments_open)});
    std::vector<Part> bodies;
    for (const Tool& tool : tools) {
      if (!IsReadableName(format_, tool.name)) {
        const Json name = tool.name;
        return BadField(tool.field + ".name", "is {}, which this model cannot write in a call",
                        Excerpt(&name));
      }
      ASSIGN_OR_RETURN(const Part arguments, Arguments(tool));
      if (format_.arguments == ArgumentStyle::kJsonWithName) {
        const std::string start =
            fmt::format(R"({{"name": {}, "{}": )", DumpJson(tool.name), format_.arguments_key);
        bodies.push_back(g_.Sequence({g_.Text(start), arguments, g_.Text("}")}));
      } else {
        bodies.push_back(g_.Sequence({g_.Text(tool.name), before_arguments, arguments}));
      }
    }
    const Part call = g_.Sequence({marks_.Mark(format_.call_open), g_.Choice(std::move(bodies)),
                                   marks_.Mark(format_.call_close)});
    const Part more = g_.Repeat(g_.Sequence({marks_.Mark(format_.separator), call}), 0);
    return g_.Sequence({marks_.Mark(format_.list_open), call, rules_.one_call ? g_.Text("") : more,
                        marks_.Mark(format_.list_close)});
  }

 private:
  Part Word(std::string_view characters, int least, int most) {
    return g_.Repeat(g_.Characters(CharacterSet::Of(characters)), least, most);
  }

  Part Id() {
    if (format_.id_open.empty()) return g_.Text("");
    const Part open = marks_.Mark(format_.id_open);
    if (format_.ids == IdStyle::kNumbered) return g_.Sequence({open, Word(kDigits, 1, 6)});
    return g_.Optional(g_.Sequence({open, Word(kLettersAndDigits, 9, 9)}));
  }

  StatusOr<Part> Arguments(const Tool& tool) {
    if (tool.is_strict || rules_.prefers_schemas) {
      const Json none = {{"type", "object"}, {"additionalProperties", false}};
      const Json& schema = tool.parameters != nullptr ? *tool.parameters : none;
      StatusOr<Part> bound = BoundArguments(schema, tool.field + ".parameters");
      if (bound.ok() || tool.is_strict) return bound;
    }
    if (!free_arguments_) free_arguments_ = FreeArguments();
    return *free_arguments_;
  }

  StatusOr<Part> BoundArguments(const Json& schema, const std::string& field) {
    if (format_.arguments != ArgumentStyle::kTags) {
      grammar::ValueStyle style = {.bare_keys = !format_.quote.empty(), .only_objects = true};
      if (style.bare_keys) {
        style.raw_strings = {marks_.Mark(format_.quote), {std::string(format_.quote)}};
      }
      return grammar::AddJsonValue(g_, schema, field, style);
    }
    const std::string value_close(FirstWord(format_.tags.value_close));
    const ArgumentTypes types(schema);
    const auto mistakable = [&](const std::string& name) {
      return format_.tags.string_open.empty() ? MistakableTypes(types.Of(name)) : 0;
    };
    ASSIGN_OR_RETURN(
        const std::vector<grammar::Argument> arguments,
        grammar::AddArguments(g_, schema, field, {.markers = {value_close}}, mistakable));
    std::vector<Part> parts;
    for (const grammar::Argument& argument : arguments) {
      const Part tagged = Tagged(g_.Text(argument.name), argument.string, argument.other);
      parts.push_back(argument.required ? tagged : g_.Optional(tagged));
    }
    return g_.Sequence(std::move(parts));
  }

  Part Tagged(Part key, Part string, Part other) {
    const TagMarks& tags = format_.tags;
    const Part padding = g_.Text(tags.padding);
    const auto value = [&](std::string_view open, Part part) {
      return g_.Sequence({marks_.Mark(open), padding, part, padding});
    };
    const std::string_view string_open =
        tags.string_open.empty() ? tags.value_open : tags.string_open;
    return g_.Sequence({marks_.Mark(tags.key_open), key, marks_.Mark(tags.key_close),
                        g_.Choice({value(string_open, string), value(tags.value_open, other)}),
                        marks_.Mark(tags.value_close)});
  }

  StatusOr<Part> FreeArguments() {
    if (format_.arguments != ArgumentStyle::kTags) return BoundArguments(Json::object(), "tools");
    const Json others = {{"type", {"object", "array", "number", "boolean", "null"}}};
    ASSIGN_OR_RETURN(const Part other, grammar::AddJsonValue(g_, others, "tools"));
    const Part key = g_.Repeat(g_.Characters(~CharacterSet::Of("<>\"\n")), 1);
    const Part text = marks_.TextWithout({FirstWord(format_.tags.value_close)});
    return g_.Repeat(Tagged(key, text, other), 0);
  }

  MarkParts& marks_;
  grammar::Grammar& g_;
  const CallFormat& format_;
  const CallRules rules_;
  std::optional<StatusOr<Part>> free_arguments_;
};

}  // namespace

StatusOr<Part> AddCalls(MarkParts& marks, const CallFormat& format, std::span<const Tool> tools,
                        CallRules rules) {
  return CallGrammar(marks, format, rules).Calls(tools);
}

}  // namespace reprise
