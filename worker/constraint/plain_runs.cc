#include "worker/constraint/plain_runs.h"

#include <algorithm>
#include <utility>

#include "worker/constraint/vocabulary.h"

namespace reprise {
namespace {

using grammar::CharacterRange;
using grammar::CharacterSet;
using grammar::IndexOf;
using grammar::Node;
using grammar::Part;

class PlainRunFinder {
 public:
  PlainRunFinder(const grammar::Grammar& grammar, const grammar::Analysis& analysis)
      : grammar_(grammar), analysis_(analysis), same_as_(grammar.size()) {
    for (const Part part : analysis.used) {
      const Node& node = grammar[part];
      const bool names_another = node.kind == Node::Kind::kChoice && node.parts.size() == 1;
      same_as_[IndexOf(part)] = names_another ? same_as_[IndexOf(node.parts[0])] : part;
    }
  }

  std::vector<uint8_t> Find() {
    std::vector<uint8_t> runs(grammar_.size());
    std::vector<std::pair<Part, std::vector<Part>>> rules;  // With the parts that they lead to.
    for (const Part part : analysis_.used) {
      const Node& node = grammar_[part];
      std::vector<CharacterRange> read;
      if (node.kind == Node::Kind::kRepeat && Reads(node.parts[0], read) && Covers(read)) {
        const bool is_short = node.most != grammar::kUnbounded && node.most < kLongestPlainToken;
        runs[IndexOf(part)] = is_short ? node.most : kLongestPlainToken;
      } else if (node.kind == Node::Kind::kChoice) {
        std::vector<Part> targets = TargetsOf(node, read);
        if (Covers(read)) rules.emplace_back(part, std::move(targets));
      }
    }
    for (int round = 0; round < kLongestPlainToken; ++round) {
      for (const auto& [rule, targets] : rules) {
        int least = kLongestPlainToken - 1;
        for (const Part target : targets) least = std::min<int>(least, runs[IndexOf(target)]);
        runs[IndexOf(rule)] = least + 1;
      }
    }
    return runs;
  }

 private:
  const Node* Resolve(Part part) const {
    if (!analysis_.matches_something[IndexOf(part)]) return nullptr;
    return &grammar_[same_as_[IndexOf(part)]];
  }

  // Adds characters that are texts of `part`, and says whether it found any. They stand alone, or
  // first in a choice, as JsonSyntax has them.
  bool Reads(Part part, std::vector<CharacterRange>& read) {
    const Node* node = Resolve(part);
    if (node != nullptr && node->kind == Node::Kind::kChoice) node = Resolve(node->parts[0]);
    if (node == nullptr || node->kind != Node::Kind::kCharacters) return false;
    const std::vector<CharacterRange>& ranges = node->characters.ranges();
    if (ranges.size() > kMostRanges) return false;
    read.insert(read.end(), ranges.begin(), ranges.end());
    return true;
  }

  std::vector<Part> TargetsOf(const Node& choice, std::vector<CharacterRange>& read) {
    std::vector<Part> targets;
    for (const Part part : choice.parts) {
      const Node* edge = Resolve(part);
      if (edge != nullptr && edge->kind == Node::Kind::kSequence && edge->parts.size() == 2 &&
          Reads(edge->parts[0], read)) {
        targets.push_back(same_as_[IndexOf(edge->parts[1])]);
      }
    }
    return targets;
  }

  static bool Covers(std::vector<CharacterRange>& read) {
    return !read.empty() &&
           (CharacterSet(std::move(read)) & PlainCharacters()) == PlainCharacters();
  }

  static constexpr size_t kMostRanges = 64;  // So that the time is linear in the grammar's size.

  const grammar::Grammar& grammar_;
  const grammar::Analysis& analysis_;
  std::vector<Part> same_as_;
};

}  // namespace

std::vector<uint8_t> FindPlainRuns(const grammar::Grammar& grammar,
                                   const grammar::Analysis& analysis) {
  return PlainRunFinder(grammar, analysis).Find();
}

}  // namespace reprise
