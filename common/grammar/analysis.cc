#include "common/grammar/analysis.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "common/base/fault.h"

namespace reprise::grammar {
namespace {

// For each part, those that hold it.
class Holders {
 public:
  explicit Holders(const Grammar& grammar) : starts_(grammar.size() + 1) {
    for (size_t i = 0; i < grammar.size(); ++i) {
      for (const Part part : grammar[static_cast<Part>(i)].parts) ++starts_[IndexOf(part)];
    }
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    holders_.resize(starts_.back());
    for (size_t i = 0; i < grammar.size(); ++i) {
      for (const Part part : grammar[static_cast<Part>(i)].parts) {
        holders_[--starts_[IndexOf(part)]] = i;
      }
    }
  }

  std::span<const int> Of(size_t part) const {
    return std::span(holders_).subspan(starts_[part], starts_[part + 1] - starts_[part]);
  }

 private:
  std::vector<int> starts_;
  std::vector<int> holders_;
};

// How many of a node's parts must match some text, or the empty one, before it does.
int PartsNeeded(const Node& node, bool empty) {
  switch (node.kind) {
    case Node::Kind::kText:
      return empty && !node.text.empty() ? 1 : 0;
    case Node::Kind::kCharacters:
      return empty || node.characters.empty() ? 1 : 0;
    case Node::Kind::kToken:
      return empty ? 1 : 0;
    case Node::Kind::kSequence:
      return static_cast<int>(node.parts.size());
    case Node::Kind::kRepeat:
      return std::min(node.least, 1);
    default:
      return 1;
  }
}

std::vector<bool> FindMatching(const Grammar& grammar, const Holders& holders, bool empty) {
  std::vector<int> needed(grammar.size());
  std::vector<int> found;
  for (size_t i = 0; i < needed.size(); ++i) {
    needed[i] = PartsNeeded(grammar[static_cast<Part>(i)], empty);
    if (needed[i] == 0) found.push_back(i);
  }
  std::vector<bool> matches(grammar.size());
  while (!found.empty()) {
    const int part = found.back();
    found.pop_back();
    matches[part] = true;
    for (const int holder : holders.Of(part)) {
      if (--needed[holder] == 0) found.push_back(holder);
    }
  }
  return matches;
}

class Orderer {
 public:
  Orderer(const Grammar& grammar, Analysis& analysis, std::string_view field, int max_depth)
      : grammar_(grammar),
        analysis_(analysis),
        field_(field),
        max_depth_(max_depth),
        depths_(grammar.size()) {}

  Status Order(Part root) {
    RETURN_IF_ERROR(Visit(root, 1));
    // The list grows meanwhile.
    for (size_t next = 0; next < analysis_.used.size();) {
      for (const Part part : grammar_[analysis_.used[next++]].parts) {
        RETURN_IF_ERROR(Visit(part, 1));
      }
    }
    return OkStatus();
  }

 private:
  static constexpr int kOpen = -1;

  Status Visit(Part part, int level) {
    int& known = depths_[IndexOf(part)];
    if (known > 0 || !analysis_.matches_something[IndexOf(part)]) return OkStatus();
    if (known == kOpen) {
      return BadField(field_, "has left recursion: a rule can begin with itself through another");
    }
    if (level > max_depth_) return TooDeep();
    known = kOpen;
    int depth = 0;
    const Node& node = grammar_[part];
    for (const Part inner : node.parts) {
      RETURN_IF_ERROR(Visit(inner, level + 1));
      depth = std::max(depth, depths_[IndexOf(inner)]);
      if (node.kind == Node::Kind::kSequence && !analysis_.matches_empty[IndexOf(inner)]) break;
    }
    if (depth == max_depth_) return TooDeep();
    known = depth + 1;
    analysis_.used.push_back(part);
    return OkStatus();
  }

  Status TooDeep() const {
    return BadField(field_,
                    "is too complex: more than {} rules or optional properties begin at "
                    "one place",
                    max_depth_);
  }

  const Grammar& grammar_;
  Analysis& analysis_;
  const std::string_view field_;
  const int max_depth_;
  std::vector<int> depths_;  // 0 before a part is visited.
};

}  // namespace

StatusOr<Analysis> Analyse(const Grammar& grammar, Part root, std::string_view field,
                           int max_depth) {
  const Holders holders(grammar);
  Analysis analysis{.matches_something = FindMatching(grammar, holders, /*empty=*/false),
                    .matches_empty = FindMatching(grammar, holders, /*empty=*/true)};
  if (!analysis.matches_something[IndexOf(root)]) {
    return BadField(field, "cannot be met by any reply");
  }
  RETURN_IF_ERROR(Orderer(grammar, analysis, field, max_depth).Order(root));
  return analysis;
}

}  // namespace reprise::grammar
