#include "common/grammar/pattern.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "common/grammar/scanner.h"
#include "common/text/character_class.h"

namespace reprise::grammar {
namespace {

// Anchors are parsed as these tokens, and then resolved.
constexpr TokenId kStartAnchor = -1;
constexpr TokenId kEndAnchor = -2;

CharacterSet CharactersIn(CharacterClass wanted) {
  std::vector<CharacterRange> ranges;
  const auto* const classes = CharacterClasses();
  for (char32_t character = 0; character <= kLastCharacter; ++character) {
    if ((classes[character] & wanted) == 0) continue;
    if (ranges.empty() || ranges.back().last + 1 < character) ranges.push_back({character});
    ranges.back().last = character;
  }
  return CharacterSet(std::move(ranges));
}

const CharacterSet& Letters() {
  static const CharacterSet letters = CharactersIn(kLetter);
  return letters;
}

const CharacterSet& Numbers() {
  static const CharacterSet numbers = CharactersIn(kNumber);
  return numbers;
}

// JavaScript's \d, \w and \s differ from Python's. A character on which they disagree matches
// neither the class nor its opposite, so that a reply passes in both.
struct Class {
  CharacterSet surely;
  CharacterSet perhaps;

  Class operator~() const { return {~perhaps, ~surely}; }
};

CharacterSet SurelyIn(char name) {
  if (name == 'd') return CharacterSet::Between('0', '9');
  if (name == 'w') return CharacterSet({{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}});
  return CharacterSet::Of(" \t\n\v\f\r\u00A0\u1680\u2028\u2029\u202F\u205F\u3000") |
         CharacterSet::Between(0x2000, 0x200A);
}

CharacterSet PerhapsIn(char name) {
  if (name == 'd') return Numbers();
  if (name == 'w') return Letters() | Numbers() | CharacterSet::Of("_");
  return SurelyIn(name) | CharacterSet({{0x1C, 0x1F}, {0x85, 0x85}, {0xFEFF, 0xFEFF}});
}

class PatternReader {
 public:
  PatternReader(std::string_view text, Budget& budget, Pattern::Reading reading)
      : in_(text, kMaxPatternBytes),
        budget_(budget),
        wide_(reading == Pattern::Reading::kPerhaps) {}

  StatusOr<Pattern> Read(Pattern::Extent extent) {
    const Part nothing = parts_.Text("");
    const Part anything = parts_.FreeText();
    const Part padding = extent == Pattern::Extent::kAnywhere ? anything : nothing;
    std::vector<Pattern::Condition> conditions;
    const bool anchored = in_.Sees("^(?=") || in_.Sees("^(?!") ? in_.Take("^") : padding == nothing;
    while (anchored && (in_.Sees("(?=") || in_.Sees("(?!"))) {
      const bool negated = in_.Sees("(?!");
      in_.Skip(3);
      const bool wide = std::exchange(wide_, wide_ != negated);
      conditions.push_back({Resolve(parts_.Choice(ReadChoices(1)), nothing, anything), negated});
      wide_ = wide;
      in_.Expect(")");
    }
    const std::vector<Part> choices = ReadChoices(0);
    if (!in_.done()) in_.Fail("has ')' with no '('");
    if (choices.size() > 1 && !conditions.empty()) in_.Fail("has a look-ahead in one alternative");
    const Part body = Resolve(parts_.Choice(choices), anchored ? nothing : padding, padding);
    RETURN_IF_ERROR(in_.status());
    return Pattern{.parts = std::move(parts_), .body = body, .conditions = std::move(conditions)};
  }

 private:
  Part Resolve(Part part, Part before, Part after) {
    part = Pad(Pad(part, kStartAnchor, before), kEndAnchor, after);
    if (HasAnchor(part)) in_.Fail("has ^ or $ elsewhere than at the start or end of the text");
    return part;
  }

  // Takes the anchor off one side of each way through `part`, or else puts `padding` there.
  Part Pad(Part part, TokenId anchor, Part padding) {
    const bool start = anchor == kStartAnchor;
    Node node = parts_[part];
    if (node.kind == Node::Kind::kToken && node.token == anchor) return parts_.Text("");
    if (!HasAnchor(part) || node.kind == Node::Kind::kToken || node.kind == Node::Kind::kRepeat) {
      return start ? parts_.Sequence({padding, part}) : parts_.Sequence({part, padding});
    }
    if (node.kind == Node::Kind::kChoice) {
      for (Part& choice : node.parts) choice = Pad(choice, anchor, padding);
      return parts_.Choice(std::move(node.parts));
    }
    Part& edge = start ? node.parts.front() : node.parts.back();
    edge = Pad(edge, anchor, padding);
    return parts_.Sequence(std::move(node.parts));
  }

  bool HasAnchor(Part part) const {
    return parts_[part].kind == Node::Kind::kToken ||
           std::ranges::any_of(parts_[part].parts, [&](Part inner) { return HasAnchor(inner); });
  }

  std::vector<Part> ReadChoices(int depth) {
    if (depth > kMaxNesting) in_.Fail(fmt::format("nests deeper than {}", kMaxNesting));
    std::vector<Part> choices;
    do {
      std::vector<Part> sequence;
      while (!in_.done() && !in_.Sees("|") && !in_.Sees(")")) {
        const Part atom = ReadAtom(depth);
        const std::optional<Part> repeated = in_.TakeRepeat(parts_, atom);
        if (repeated) in_.Take("?");  // A lazy repeat matches the same texts.
        sequence.push_back(repeated.value_or(atom));
      }
      choices.push_back(parts_.Sequence(std::move(sequence)));
    } while (in_.Take("|"));
    return choices;
  }

  Part ReadAtom(int depth) {
    if (in_.Take("^") || in_.Take("\\A")) return parts_.Token(kStartAnchor);
    if (wide_ && in_.Take("$")) {  // Python's also matches before a last line break.
      const Part line_break = parts_.Optional(parts_.Characters(CharacterSet::Of("\n")));
      return parts_.Sequence({line_break, parts_.Token(kEndAnchor)});
    }
    if (in_.Take("$") || in_.Take("\\Z") || in_.Take("\\z")) return parts_.Token(kEndAnchor);
    if (in_.Take("(")) return ReadGroup(depth);
    if (in_.Take("."))
      return parts_.Characters(~CharacterSet::Of(wide_ ? "\n" : "\n\r\u2028\u2029"));
    if (in_.Take("[")) return parts_.Characters(ReadBrackets());
    if (in_.TakeRepeat(parts_, Part{})) in_.Fail("repeats nothing, or a repeat");
    if (std::optional<Class> named = ReadNamedClass(wide_)) {
      return parts_.Characters(wide_ ? named->perhaps : named->surely);
    }
    const char32_t character = ReadCharacter();
    return parts_.Characters(CharacterSet::Between(character, character));
  }

  Part ReadGroup(int depth) {
    if (in_.Sees("?=") || in_.Sees("?!")) in_.Fail("has a look-ahead that does not follow ^");
    if (in_.Sees("?<=") || in_.Sees("?<!")) in_.Fail("has a look-behind");
    if (in_.Take("?<") || in_.Take("?P<")) {
      while (!in_.done() && !in_.Take(">")) in_.TakeCharacter();
    } else if (!in_.Take("?:") && in_.Sees("?")) {
      in_.Fail("has flags or a kind of group that is not supported");
    }
    const Part group = parts_.Choice(ReadChoices(depth + 1));
    in_.Expect(")");
    return group;
  }

  // `perhaps` is large, so it is left empty unless the caller needs it.
  std::optional<Class> ReadNamedClass(bool needs_perhaps) {
    if (in_.rest().size() < 2 || !in_.Sees("\\")) return std::nullopt;
    const char name = absl::ascii_tolower(in_.rest()[1]);
    const bool opposite = name != in_.rest()[1];
    if (std::string_view("dwsp").find(name) == std::string_view::npos) return std::nullopt;
    in_.Skip(2);
    Class named;
    if (name != 'p') {
      named = {SurelyIn(name), opposite || needs_perhaps ? PerhapsIn(name) : CharacterSet()};
    } else if (in_.Take("{L}")) {
      named = {Letters(), Letters()};
    } else if (in_.Take("{N}")) {
      named = {Numbers(), Numbers()};
    } else {
      in_.Fail("has a Unicode property other than L and N");
    }
    if (!budget_.Spend(8 * std::ssize(named.perhaps.ranges()))) in_.Fail("is too complex");
    return opposite ? ~named : named;
  }

  CharacterSet ReadBrackets() {
    const bool negated = in_.Take("^");
    if (in_.Sees("]")) in_.Fail("has ']' first in a class, which must be written \\]");
    std::vector<CharacterRange> ranges;
    std::string names;
    while (!in_.done() && !in_.Sees("]")) {
      if (in_.Sees("[:")) in_.Fail("has a POSIX class");
      const std::string_view escape = in_.rest();
      if (const std::optional<Class> named = ReadNamedClass(negated != wide_)) {
        const CharacterSet& set = negated != wide_ ? named->perhaps : named->surely;
        ranges.insert(ranges.end(), set.ranges().begin(), set.ranges().end());
        names += escape[1];
        continue;
      }
      const char32_t first = ReadCharacter();
      const bool plain_dash = std::ranges::any_of(std::array{"-]", "-\\d", "-\\w", "-\\s"},
                                                  [&](const char* end) { return in_.Sees(end); });
      const char32_t last = !plain_dash && in_.Take("-") ? ReadCharacter() : first;
      if (last < first) in_.Fail("has a range in the wrong order");
      ranges.push_back({first, last});
    }
    in_.Expect("]");
    // A class and its opposite are everything in either language.
    for (const std::string_view both : {"dD", "wW", "sS"}) {
      if (names.find(both[0]) != std::string::npos && names.find(both[1]) != std::string::npos) {
        ranges.push_back({0, kLastCharacter});
      }
    }
    const CharacterSet set(std::move(ranges));
    return negated ? ~set : set;
  }

  char32_t ReadCharacter() {
    if (!in_.Take("\\")) return in_.TakeCharacter();
    if (in_.Take("x")) return in_.TakeHex(2);
    if (in_.Take("U")) return in_.TakeHex(8);
    if (in_.Take("u")) {
      const char32_t unit = in_.TakeHex(4);
      const bool pair = unit >> 10 == 0xD800 >> 10 && (in_.Sees("\\ud") || in_.Sees("\\uD"));
      if (!pair) return unit;
      in_.Skip(2);
      return 0x10000 + ((unit & 0x3FF) << 10) + (in_.TakeHex(4) & 0x3FF);
    }
    const char name = in_.done() ? '\\' : in_.rest()[0];
    if (const size_t control = std::string_view("tnvfr").find(name); control != std::string::npos) {
      in_.Skip(1);
      return '\t' + control;
    }
    if (absl::ascii_isdigit(name) || name == 'k') {
      in_.Fail("has a back-reference or an octal escape");
    } else if (absl::ascii_isalpha(name)) {
      in_.Fail(fmt::format("has \\{}, which is not supported", name));
    }
    return in_.TakeCharacter();
  }

  Scanner in_;
  Budget& budget_;
  bool wide_;  // Whether what is being read takes in the texts that match only perhaps.
  Grammar parts_;
};

}  // namespace

StatusOr<Pattern> Pattern::Parse(std::string_view text, Extent extent, Budget& budget,
                                 Reading reading) {
  if (!budget.Spend(16 * std::min(text.size(), kMaxPatternBytes))) {
    return InvalidArgument("is too complex");
  }
  return PatternReader(text, budget, reading).Read(extent);
}

Dfa Pattern::ToDfa(Budget& budget) const {
  Dfa dfa = Dfa::Of(parts, body, budget);
  for (const Condition& condition : conditions) {
    const Dfa other = Dfa::Of(parts, condition.part, budget);
    dfa = dfa.Intersect(condition.negated ? other.Complement() : other, budget);
  }
  return dfa;
}

}  // namespace reprise::grammar
