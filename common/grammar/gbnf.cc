#include "common/grammar/gbnf.h"

#include <algorithm>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/hash/hash.h"
#include "absl/strings/ascii.h"
#include "common/base/fault.h"
#include "common/grammar/scanner.h"
#include "common/text/utf8.h"

namespace reprise::grammar {
namespace {

// The length of the name with which `text` begins.
size_t NameLength(std::string_view text) {
  const auto in_name = [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_'; };
  return std::ranges::find_if_not(text, in_name) - text.begin();
}

class GbnfReader {
 public:
  GbnfReader(Grammar& grammar, std::string_view text, bool with_tokens)
      : grammar_(grammar), in_(text, kMaxGrammarBytes), with_tokens_(with_tokens) {}

  StatusOr<Part> Read(std::string_view field) {
    in_.Take("\xEF\xBB\xBF");
    const Part root = RuleNamed("root").part;
    for (SkipSpace(); !in_.done() && !grammar_.budget().exhausted(); SkipSpace()) ReadRule();
    if (!in_.status().ok()) return BadField(field, "{}", MessageOf(in_.status()));
    RETURN_IF_ERROR(grammar_.CheckSize(field));
    for (const std::string_view name : names_) {
      if (!rules_[name].defined) return BadField(field, "has no rule '{:.100}'", name);
    }
    return root;
  }

 private:
  struct Rule {
    Part part{};
    bool defined = false;
  };
  using Alternatives = std::vector<std::vector<Part>>;

  Rule& RuleNamed(std::string_view name) {
    const auto [place, fresh] = rules_.try_emplace(name);
    if (fresh) {
      place->second.part = grammar_.Declare();
      names_.push_back(name);
    }
    return place->second;
  }

  void SkipSpace() {
    while (!in_.done()) {
      if (in_.Sees("#")) {
        in_.Skip(std::min(in_.rest().find_first_of("\r\n"), in_.rest().size()));
      } else if (absl::ascii_isspace(in_.rest()[0])) {
        in_.Skip(1);
      } else {
        return;
      }
    }
  }

  std::string_view TakeName() {
    const std::string_view name = in_.rest().substr(0, NameLength(in_.rest()));
    in_.Skip(name.size());
    return name;
  }

  // A rule may span lines, and ends where the next begins.
  bool SeesRule() const {
    const size_t name = NameLength(in_.rest());
    const size_t sign = in_.rest().find_first_not_of(" \t\r\n", name);
    return name > 0 && sign != std::string_view::npos && in_.rest().substr(sign, 3) == "::=";
  }

  void ReadRule() {
    if (!SeesRule()) return in_.Fail("is not GBNF: a rule must begin with a name and '::='");
    const std::string_view name = TakeName();
    Rule& rule = RuleNamed(name);
    if (std::exchange(rule.defined, true)) {
      return in_.Fail(fmt::format("defines the rule '{:.100}' twice", name));
    }
    SkipSpace();
    in_.Expect("::=");
    // The matcher takes no left recursion, and `a ::= a x | y` is `a ::= y x*`.
    std::vector<Part> starts;
    std::vector<Part> tails;
    for (std::vector<Part>& parts : ReadAlternatives(0)) {
      const bool recurses = !parts.empty() && parts[0] == rule.part;
      if (recurses) parts.erase(parts.begin());
      (recurses ? tails : starts).push_back(grammar_.Sequence(std::move(parts)));
    }
    if (!tails.empty()) {
      starts = {
          grammar_.Sequence({grammar_.Choice(starts), grammar_.Repeat(grammar_.Choice(tails), 0)})};
    }
    grammar_.Define(rule.part, std::move(starts));
  }

  Alternatives ReadAlternatives(int depth) {
    if (depth > kMaxNesting) in_.Fail(fmt::format("nests deeper than {}", kMaxNesting));
    Alternatives alternatives(1);
    for (SkipSpace(); !in_.done() && !in_.Sees(")") && !SeesRule(); SkipSpace()) {
      if (!grammar_.budget().Spend(1)) break;
      std::vector<Part>& parts = alternatives.back();
      if (in_.Take("|")) {
        alternatives.emplace_back();
      } else if (const std::optional<Part> repeated =
                     parts.empty() ? std::nullopt
                                   : in_.TakeRepeat(grammar_, parts.back(), /*spaces=*/true)) {
        parts.back() = *repeated;
      } else {
        parts.push_back(ReadElement(depth));
      }
    }
    return alternatives;
  }

  Part ReadElement(int depth) {
    if (in_.Take("\"")) return ReadText();
    if (in_.Take("[")) return ReadSet();
    if (in_.Take(".")) return grammar_.Characters(CharacterSet::All());
    if (in_.Take("(")) {
      std::vector<Part> choices;
      for (std::vector<Part>& parts : ReadAlternatives(depth + 1)) {
        choices.push_back(grammar_.Sequence(std::move(parts)));
      }
      in_.Expect(")");
      return grammar_.Choice(std::move(choices));
    }
    if (with_tokens_ && in_.Take("<[")) {
      const Part token = grammar_.Token(in_.TakeCount().value_or(-1));
      in_.Expect("]>");
      return token;
    }
    if (in_.Sees("<") || in_.Sees("!<")) in_.Fail("names a token, which is not supported");
    const std::string_view name = TakeName();
    if (name.empty()) in_.Fail("has an unexpected character");
    return RuleNamed(name).part;
  }

  char32_t ReadCharacter() {
    if (!in_.Take("\\")) return in_.TakeCharacter();
    if (in_.Take("x")) return in_.TakeHex(2);
    if (in_.Take("u")) return in_.TakeHex(4);
    if (in_.Take("U")) return in_.TakeHex(8);
    if (in_.Take("n")) return '\n';
    if (in_.Take("r")) return '\r';
    if (in_.Take("t")) return '\t';
    if (!in_.done() && !absl::ascii_ispunct(in_.rest()[0])) in_.Fail("has an unknown escape");
    return in_.TakeCharacter();
  }

  Part ReadText() {
    std::string text;
    while (!in_.done() && !in_.Sees("\"")) {
      const char32_t character = ReadCharacter();
      if (character >= 0xD800 && character < 0xE000) {
        in_.Fail("has a surrogate, which is no character");
      } else {
        AppendCodePoint(character, text);
      }
    }
    in_.Expect("\"");
    return grammar_.Text(text);
  }

  Part ReadSet() {
    const bool negated = in_.Take("^");
    std::vector<CharacterRange> ranges;
    while (!in_.done() && !in_.Sees("]")) {
      const char32_t first = ReadCharacter();
      const char32_t last = !in_.Sees("-]") && in_.Take("-") ? ReadCharacter() : first;
      if (last < first) in_.Fail("has a range in the wrong order");
      ranges.push_back({first, last});
    }
    in_.Expect("]");
    const CharacterSet set(std::move(ranges));
    return grammar_.Characters(negated ? ~set : set);
  }

  Grammar& grammar_;
  Scanner in_;
  const bool with_tokens_;
  std::unordered_map<std::string_view, Rule, absl::Hash<std::string_view>> rules_;
  std::vector<std::string_view> names_;  // In the order in which they appear.
};

}  // namespace

StatusOr<Part> AddGbnf(Grammar& grammar, std::string_view text, std::string_view field) {
  return GbnfReader(grammar, text, /*with_tokens=*/false).Read(field);
}

StatusOr<Part> ReadWrittenGrammar(Grammar& grammar, std::string_view text) {
  return GbnfReader(grammar, text, /*with_tokens=*/true).Read("grammar");
}

}  // namespace reprise::grammar
