#include "common/reply/reply_grammar.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "common/base/fault.h"
#include "common/base/json_digits.h"
#include "common/grammar/gbnf.h"
#include "common/grammar/json_schema.h"
#include "common/grammar/regex.h"
#include "common/reply/call_grammar.h"
#include "common/reply/cursor.h"
#include "common/reply/mark_parts.h"

namespace reprise {
namespace {

using grammar::Part;

constexpr size_t kMostSchemaValues = size_t{1} << 18;

std::string_view FieldThatHolds(const Constraint& constraint) {
  constexpr std::string_view kFields[] = {"constraint.json_schema", "constraint.regex",
                                          "constraint.choices", "constraint.grammar"};
  return kFields[static_cast<size_t>(constraint.kind)];
}

StatusOr<Part> AddConstraint(grammar::Grammar& g, const Constraint& constraint) {
  const std::string_view field = FieldThatHolds(constraint);
  if (constraint.kind == Constraint::Kind::kRegex) return AddRegex(g, constraint.text, field);
  if (constraint.kind == Constraint::Kind::kGrammar) return AddGbnf(g, constraint.text, field);
  if (constraint.kind == Constraint::Kind::kChoices) {
    std::vector<Part> choices;
    choices.reserve(constraint.choices.size());
    for (const std::string& choice : constraint.choices) choices.push_back(g.Text(choice));
    return g.Choice(std::move(choices));
  }
  const StatusOr<Json> schema = ParseJsonKeepingDigits(constraint.text, KeepDigits::kWhereLost,
                                                       kDefaultJsonDepth, kMostSchemaValues);
  if (!schema.ok()) return WithField(WithContext(schema.status(), field), field);
  return AddJsonValue(g, *schema, field);
}

class ReplyGrammar {
 public:
  ReplyGrammar(const ReplyRules& rules, const Tokenizer& tokenizer, bool prefers_schemas)
      : rules_(rules),
        prefers_schemas_(prefers_schemas),
        marks_(g_, tokenizer),
        thinking_(rules.format.reasoning != nullptr ? *rules.format.reasoning : ReasoningFormat()) {
  }

  StatusOr<std::string> Write() {
    ASSIGN_OR_RETURN(const Part answer, Answer());
    return g_.Write(g_.Sequence({Thinking(), answer}),
                    rules_.constraint != nullptr ? FieldThatHolds(*rules_.constraint) : "tools");
  }

 private:
  bool HasHeaders() const { return thinking_.has_headers(); }
  Part EndOfMessage() {
    return marks_.Mark(fmt::format("{}{}", thinking_.close, thinking_.next_message));
  }
  Part Space() { return HasHeaders() ? g_.Text("") : g_.Whitespace(); }

  Part Thinking() {
    if (rules_.start == ReplyStart::kInAnswer || rules_.start == ReplyStart::kReasoningClosed) {
      return g_.Text("");
    }
    const bool has_gap = rules_.constraint == nullptr || !MayBeginWithSpace(*rules_.constraint);
    const Part rest = g_.Sequence(
        {marks_.TextWithout({thinking_.close}), EndOfMessage(), has_gap ? Space() : g_.Text("")});
    if (rules_.start != ReplyStart::kFresh) return rest;
    return g_.Optional(g_.Sequence({Space(), marks_.Mark(thinking_.open), rest}));
  }

  StatusOr<Part> Answer() {
    ASSIGN_OR_RETURN(const Part text, rules_.constraint != nullptr
                                          ? AddConstraint(g_, *rules_.constraint)
                                          : StatusOr<Part>(FreeText()));
    const bool is_in_message = rules_.start == ReplyStart::kInAnswer;
    const Part said = g_.Sequence({marks_.Mark(is_in_message ? "" : thinking_.text_open), text});
    if (rules_.tools.empty()) return said;

    const CallFormat& format = *rules_.format.calls;
    ASSIGN_OR_RETURN(const Part calls, AddCalls(marks_, format, rules_.tools,
                                                {.one_call = rules_.one_call || HasHeaders(),
                                                 .prefers_schemas = prefers_schemas_}));
    const Part lead = HasHeaders() && is_in_message ? EndOfMessage() : Space();
    if (rules_.must_call) return g_.Sequence({lead, calls});
    if (rules_.constraint != nullptr || HasHeaders() || format.trigger().empty()) {
      return g_.Choice({said, g_.Sequence({lead, calls})});
    }
    return g_.Sequence({said, g_.Optional(calls)});
  }

  // Nothing in it may be taken for reasoning or a call.
  Part FreeText() {
    const std::string_view trigger = rules_.format.calls->trigger();
    const std::string_view open = rules_.start == ReplyStart::kInAnswer ? "" : thinking_.open;
    const Part text = marks_.TextWithout({trigger, open});
    if (!trigger.empty()) return text;
    const auto others = grammar::CharacterSet::Of(open.empty() ? " \t\r\n{" : " \t\r\n{<");
    return g_.Sequence({Space(), g_.Characters(~others), text});
  }

  const ReplyRules& rules_;
  const bool prefers_schemas_;
  grammar::Grammar g_;
  MarkParts marks_;
  const ReasoningFormat thinking_;
};

}  // namespace

StatusOr<std::string> WriteGrammar(const ReplyRules& rules, const Tokenizer& tokenizer) {
  // A model that is made to call a tool is helped by its schema, if that is not too much.
  if (rules.must_call) {
    StatusOr<std::string> grammar =
        ReplyGrammar(rules, tokenizer, /*prefers_schemas=*/true).Write();
    if (grammar.ok()) return grammar;
  }
  return ReplyGrammar(rules, tokenizer, /*prefers_schemas=*/false).Write();
}

StatusOr<std::string> WriteGrammar(const Constraint& constraint) {
  grammar::Grammar g;
  ASSIGN_OR_RETURN(const Part root, AddConstraint(g, constraint));
  return g.Write(root, FieldThatHolds(constraint));
}

bool MayBeginWithSpace(const Constraint& constraint) {
  if (constraint.kind == Constraint::Kind::kRegex || constraint.kind == Constraint::Kind::kGrammar)
    return true;
  return std::ranges::any_of(constraint.choices, [](const std::string& choice) {
    return !choice.empty() && IsWhiteSpace(choice[0]);
  });
}

}  // namespace reprise
