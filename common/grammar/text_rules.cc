#include "common/grammar/text_rules.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "common/text/utf8.h"

namespace reprise::grammar {
namespace {

constexpr int kMostCounted = 256;
constexpr int64_t kEndless = int64_t{kMaxRepeats} + 1;

struct Lengths {
  int64_t least = 0;
  int64_t most = 0;
};

// A pattern whose open-ended repeats stop at `cap`, which may be kUnbounded.
struct CappedPattern {
  const Grammar& parts;
  int cap = kUnbounded;

  int MostOf(const Node& repeat) const {
    const bool capped = repeat.most == kUnbounded && cap != kUnbounded;
    return capped ? std::max(repeat.least, cap) : repeat.most;
  }

  Lengths Measure(Part part) const {
    const Node& node = parts[part];
    if (node.kind == Node::Kind::kCharacters) return {1, 1};
    Lengths all = {node.kind == Node::Kind::kChoice ? kEndless : 0, 0};
    for (const Part inner : node.parts) {
      const Lengths one = Measure(inner);
      if (node.kind == Node::Kind::kChoice) {
        all = {std::min(all.least, one.least), std::max(all.most, one.most)};
      } else if (node.kind == Node::Kind::kSequence) {
        all = {all.least + one.least, all.most + one.most};
      } else {
        const int most = MostOf(node);
        all = {one.least * node.least, one.most * (most == kUnbounded ? kEndless : most)};
      }
    }
    return {std::min(all.least, kEndless), std::min(all.most, kEndless)};
  }

  Part AddTo(Grammar& grammar, Part part, Spelling spell) const {
    const Node& node = parts[part];
    if (!grammar.budget().Spend(1 + std::ssize(node.characters.ranges()))) return grammar.Text("");
    if (node.kind == Node::Kind::kCharacters) return spell(node.characters);
    std::vector<Part> inner = node.parts;
    for (Part& each : inner) each = AddTo(grammar, each, spell);
    if (node.kind == Node::Kind::kRepeat) return grammar.Repeat(inner[0], node.least, MostOf(node));
    return node.kind == Node::Kind::kChoice ? grammar.Choice(std::move(inner))
                                            : grammar.Sequence(std::move(inner));
  }
};

// The cap under which a pattern keeps to the lengths by itself, if there is one.
std::optional<int> FindCap(const Pattern& pattern, int least, int most) {
  const auto measure = [&](int cap) {
    return CappedPattern{pattern.parts, cap}.Measure(pattern.body);
  };
  const Lengths own = measure(kUnbounded);
  if (own.least < least || !pattern.conditions.empty()) return std::nullopt;
  if (most == kUnbounded || own.most <= most) return kUnbounded;
  if (most <= kMostCounted) return std::nullopt;
  int cap = 0;
  for (int step = 1 << 29; step > 0; step /= 2) {
    if (measure(cap + step).most <= most) cap += step;
  }
  return cap > 0 ? std::optional(cap) : std::nullopt;
}

}  // namespace

Dfa TextRules::ToDfa(Budget& budget) const {
  Dfa dfa = Dfa::Avoiding(markers, budget);
  for (const Pattern* pattern : patterns) dfa = dfa.Intersect(pattern->ToDfa(budget), budget);
  return dfa.Minimal(budget).Intersect(Dfa::OfLength(least, most, budget), budget);
}

Part TextRules::AddTo(Grammar& grammar, Spelling spell) const {
  if (!markers.empty() && most > kMostCounted) {
    CharacterSet kept = CharacterSet::All();
    for (const std::string& marker : markers) {
      const char32_t last = CharacterBefore(marker, marker.size()).code_point;
      kept = kept & ~CharacterSet::Between(last, last);
    }
    return TextRules{patterns, least, most}.AddTo(
        grammar, [&](const CharacterSet& set) { return spell(set & kept); });
  }
  if (markers.empty() && patterns.empty()) {
    return grammar.Repeat(spell(CharacterSet::All()), least, most);
  }
  if (markers.empty() && patterns.size() == 1 &&
      grammar.budget().Spend(4 * patterns[0]->parts.size())) {
    if (const std::optional<int> cap = FindCap(*patterns[0], least, most)) {
      return CappedPattern{patterns[0]->parts, *cap}.AddTo(grammar, patterns[0]->body, spell);
    }
  }
  return ToDfa(grammar.budget()).AddTo(grammar, spell);
}

}  // namespace reprise::grammar
