#include "common/grammar/text_rules.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "common/text/utf8.h"

namespace reprise::grammar {
namespace {

constexpr int kMostCounted = 256;
constexpr int kLongestHead = 320;  // A host name has up to 253 characters.
constexpr int64_t kEndless = int64_t{kMaxRepeats} + 1;

struct Lengths {
  int64_t least = 0;
  int64_t most = 0;
};

Lengths Measure(const Grammar& parts, Part part) {
  const Node& node = parts[part];
  if (node.kind == Node::Kind::kCharacters) return {1, 1};
  Lengths all = {node.kind == Node::Kind::kChoice ? kEndless : 0, 0};
  for (const Part inner : node.parts) {
    const Lengths one = Measure(parts, inner);
    if (node.kind == Node::Kind::kChoice) {
      all = {std::min(all.least, one.least), std::max(all.most, one.most)};
    } else if (node.kind == Node::Kind::kSequence) {
      all = {all.least + one.least, all.most + one.most};
    } else {
      all = {one.least * node.least, one.most * (node.most == kUnbounded ? kEndless : node.most)};
    }
  }
  return {std::min(all.least, kEndless), std::min(all.most, kEndless)};
}

Part Copy(const Grammar& parts, Part part, Grammar& grammar, Spelling spell) {
  const Node& node = parts[part];
  if (!grammar.budget().Spend(1 + std::ssize(node.characters.ranges()))) return grammar.Text("");
  if (node.kind == Node::Kind::kCharacters) return spell(node.characters);
  std::vector<Part> inner = node.parts;
  for (Part& each : inner) each = Copy(parts, each, grammar, spell);
  if (node.kind == Node::Kind::kRepeat) return grammar.Repeat(inner[0], node.least, node.most);
  return node.kind == Node::Kind::kChoice ? grammar.Choice(std::move(inner))
                                          : grammar.Sequence(std::move(inner));
}

void Flatten(const Grammar& parts, Part part, std::vector<Part>& row) {
  if (parts[part].kind != Node::Kind::kSequence) return row.push_back(part);
  for (const Part inner : parts[part].parts) Flatten(parts, inner, row);
}

// Exactly the texts of a pattern that have these lengths, if that takes no automaton.
std::optional<Part> AddWithin(const Pattern& pattern, int least, int most, Grammar& grammar,
                              Spelling spell) {
  const Grammar& parts = pattern.parts;
  if (!pattern.conditions.empty()) return std::nullopt;
  const Lengths own = Measure(parts, pattern.body);
  if (own.least >= least && (most == kUnbounded || own.most <= most)) {
    return Copy(parts, pattern.body, grammar, spell);
  }
  std::vector<Part> row;
  Flatten(parts, pattern.body, row);
  const auto varies = [&](Part part) {
    const Lengths lengths = Measure(parts, part);
    return lengths.least != lengths.most;
  };
  if (std::ranges::count_if(row, varies) != 1) return std::nullopt;
  const Part varying = *std::ranges::find_if(row, varies);
  const Node& repeat = parts[varying];
  if (repeat.kind != Node::Kind::kRepeat || varies(repeat.parts[0])) return std::nullopt;
  if (most != kUnbounded && own.least > most) return grammar.Choice({});

  const int64_t width = Measure(parts, repeat.parts[0]).least;
  const int64_t lacking = std::max<int64_t>(least - own.least, 0);
  const auto fewest = static_cast<int>(repeat.least + (lacking + width - 1) / width);
  const bool is_cut = most != kUnbounded && own.most > most;
  const int rounds =
      is_cut ? static_cast<int>(repeat.least + (most - own.least) / width) : repeat.most;
  for (Part& part : row) {
    part = part == varying
               ? grammar.Repeat(Copy(parts, repeat.parts[0], grammar, spell), fewest, rounds)
               : Copy(parts, part, grammar, spell);
  }
  return grammar.Sequence(std::move(row));
}

}  // namespace

Dfa TextRules::ToDfa(Budget& budget) const {
  Dfa dfa = Dfa::Avoiding(markers, budget);
  for (const Pattern* pattern : patterns) dfa = dfa.Intersect(pattern->ToDfa(budget), budget);
  dfa = dfa.Minimal(budget);
  for (const Pattern* pattern : patterns) {
    if (!pattern->head || most <= kLongestHead) continue;
    const Dfa too_long =
        Dfa::Of(pattern->parts, *pattern->head, budget)
            .Intersect(Dfa::OfLength(kLongestHead + 1, kLongestHead + 1, budget), budget);
    dfa = dfa.Intersect(too_long.NotBeginning(), budget);
  }
  return dfa.Intersect(Dfa::OfLength(least, most, budget), budget);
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
    if (const auto part = AddWithin(*patterns[0], least, most, grammar, spell)) return *part;
  }
  return ToDfa(grammar.budget()).AddTo(grammar, spell);
}

}  // namespace reprise::grammar
