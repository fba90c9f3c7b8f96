#include "common/grammar/json_syntax.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "common/base/json_digits.h"

namespace reprise::grammar {
namespace {

constexpr int kMostIndent = 32;

// Nothing, a space, or a line break and an indent.
Part AddGap(Grammar& grammar) {
  const Part indent = grammar.Repeat(grammar.Characters(CharacterSet::Of(" \t")), 0, kMostIndent);
  return grammar.Choice(
      {grammar.Text(""), grammar.Text(" "), grammar.Sequence({grammar.Text("\n"), indent})});
}

}  // namespace

JsonSyntax::JsonSyntax(Grammar& grammar, ValueStyle style)
    : grammar_(grammar),
      style_(std::move(style)),
      gap_(AddGap(grammar)),
      comma_(grammar.Sequence({grammar.Text(","), gap_})),
      colon_(grammar.Sequence({grammar.Text(":"), grammar.Optional(grammar.Text(" "))})) {}

// A surrogate comes only as half of a pair, so that every escape is one character.
Part JsonSyntax::AnyEscape() {
  Grammar& g = grammar_;
  const auto one_of = [&](std::string_view set) { return g.Characters(CharacterSet::Of(set)); };
  const Part hex = one_of("0123456789abcdefABCDEF");
  const Part d = one_of("dD");
  const Part start = g.Choice(
      {g.Sequence({one_of("0123456789abcefABCEF"), hex}), g.Sequence({d, one_of("01234567")}),
       g.Sequence({d, one_of("89abAB"), hex, hex, g.Text("\\u"), d, one_of("cdefCDEF")})});
  return g.Sequence(
      {g.Text("\\"), g.Choice({one_of("\"\\/bfnrt"), g.Sequence({g.Text("u"), start, hex, hex})})});
}

Part JsonSyntax::Escapes(const CharacterSet& set) {
  const auto [place, fresh] = escapes_.try_emplace(set);
  if (!fresh) return place->second;
  std::vector<Part> escapes;
  for (const auto& [first, last] : set.ranges()) {
    for (char32_t character = first; character <= last; ++character) {
      const std::string quoted = DumpJson(std::string(1, static_cast<char>(character)));
      escapes.push_back(grammar_.Text(quoted.substr(2, quoted.size() - 3)));
    }
  }
  return place->second = grammar_.Sequence({grammar_.Text("\\"), grammar_.Choice(escapes)});
}

// Unless any character will do, each has one spelling, so no escape can get round a rule.
Part JsonSyntax::Spell(const CharacterSet& set) {
  static const CharacterSet escaped = CharacterSet::Between(0, 0x1F) | CharacterSet::Of("\"\\");
  static const CharacterSet plain = ~escaped;
  static const CharacterSet all = CharacterSet::All();
  if (style_.raw_strings) return grammar_.Characters(set);
  const auto [place, fresh] = spellings_.try_emplace(set);
  if (!fresh) return place->second;
  std::vector<Part> ways = {grammar_.Characters(set & plain)};
  if (const CharacterSet rest = set & escaped; !rest.empty()) {
    ways.push_back(set == all ? AnyEscape() : Escapes(rest));
  }
  return place->second = grammar_.Choice(std::move(ways));
}

Part JsonSyntax::Quoted(Part text) {
  const std::optional<Part> quote =
      style_.raw_strings ? style_.raw_strings->quote : grammar_.Text("\"");
  return quote ? grammar_.Sequence({*quote, text, *quote}) : text;
}

Part JsonSyntax::String(TextRules rules) {
  const auto [place, fresh] = strings_.try_emplace({rules.patterns, rules.least, rules.most});
  if (!fresh) return place->second;
  if (style_.raw_strings) rules.markers = style_.raw_strings->markers;
  return place->second =
             Quoted(rules.AddTo(grammar_, [this](const CharacterSet& set) { return Spell(set); }));
}

Part JsonSyntax::Key(const std::string& name) {
  return grammar_.Sequence({style_.bare_keys ? grammar_.Text(name) : Literal(name), colon_});
}

Part JsonSyntax::Key(const Dfa& names) {
  if (style_.bare_keys) {
    static const CharacterSet bare({{'-', '.'}, {'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}});
    const Dfa words = names.Intersect(Dfa::OfWords({""}).Complement(), grammar_.budget());
    const auto spell = [this](const CharacterSet& set) { return grammar_.Characters(set & bare); };
    return grammar_.Sequence({words.AddTo(grammar_, spell), colon_});
  }
  const auto spell = [this](const CharacterSet& set) { return Spell(set); };
  if (!style_.raw_strings) return grammar_.Sequence({Quoted(names.AddTo(grammar_, spell)), colon_});
  const Dfa unmarked = Dfa::Avoiding(style_.raw_strings->markers, grammar_.budget());
  const Part name = names.Intersect(unmarked, grammar_.budget()).AddTo(grammar_, spell);
  return grammar_.Sequence({Quoted(name), colon_});
}

Part JsonSyntax::Literal(const Json& value) {
  grammar_.budget().Spend(value.is_string() ? value.get_ref<const std::string&>().size() + 1 : 1);
  if (value.is_string() && style_.raw_strings) {
    const auto& text = value.get_ref<const std::string&>();
    const bool ends_early = std::ranges::any_of(
        style_.raw_strings->markers,
        [&](const std::string& marker) { return text.find(marker) != std::string::npos; });
    return ends_early ? grammar_.Choice({}) : Quoted(grammar_.Text(text));
  }
  if (!value.is_structured() || value.empty()) return grammar_.Text(DumpJsonWithDigits(value));
  std::vector<Part> parts;
  for (auto item = value.begin(); item != value.end() && !grammar_.budget().exhausted(); ++item) {
    if (!parts.empty()) parts.push_back(comma_);
    if (value.is_object()) parts.push_back(Key(item.key()));
    parts.push_back(Literal(*item));
  }
  return Enclosed(value.is_object() ? "{}" : "[]", grammar_.Sequence(std::move(parts)), false);
}

Part JsonSyntax::Enclosed(std::string_view brackets, Part inside, bool may_be_empty) {
  const Part filled = grammar_.Sequence({inside, gap_});
  return grammar_.Sequence({grammar_.Text(brackets.substr(0, 1)), gap_,
                            may_be_empty ? grammar_.Optional(filled) : filled,
                            grammar_.Text(brackets.substr(1))});
}

}  // namespace reprise::grammar
