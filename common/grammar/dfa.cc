#include "common/grammar/dfa.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "common/text/utf8.h"

namespace reprise::grammar {
namespace {

constexpr int kStepsForState = 16;

// Gives numbers to keys in the order in which they are met.
template <typename Key>
class Numbering {
 public:
  int NumberOf(const Key& key) {
    const auto [place, fresh] = numbers_.try_emplace(key, keys_.size());
    if (fresh) keys_.push_back(key);
    return place->second;
  }
  size_t size() const { return keys_.size(); }
  Key operator[](size_t number) const { return keys_[number]; }

 private:
  absl::flat_hash_map<Key, int> numbers_;
  std::vector<Key> keys_;
};

// A nondeterministic automaton, built from its end backward.
class Nfa {
 public:
  static constexpr int kEnd = 0;

  Nfa(const Grammar& grammar, Budget& budget) : grammar_(grammar), budget_(budget) { AddState({}); }

  // The state from which `part` leads to `next`.
  int Build(Part part, int next) {
    if (budget_.exhausted()) return next;
    const Node& node = grammar_[part];
    switch (node.kind) {
      case Node::Kind::kCharacters:
        return AddState({.reads = node.characters, .next = {next}});
      case Node::Kind::kText:
        for (size_t end = node.text.size(); end > 0;) {
          const auto [character, size] = CharacterBefore(node.text, end);
          next = AddState({.reads = CharacterSet::Between(character, character), .next = {next}});
          end -= size;
        }
        return next;
      case Node::Kind::kSequence:
        for (size_t i = node.parts.size(); i > 0; --i) next = Build(node.parts[i - 1], next);
        return next;
      case Node::Kind::kRepeat:
        return BuildRepeat(node, next);
      default: {
        State fork;
        for (const Part choice : node.parts) fork.next.push_back(Build(choice, next));
        return AddState(std::move(fork));
      }
    }
  }

  // The states that read or end, among those that `open` reaches without reading. Ascending.
  std::vector<int> Close(std::vector<int> open) {
    ++pass_;
    std::vector<int> closed;
    while (!open.empty() && budget_.Spend(1)) {
      const int index = open.back();
      open.pop_back();
      State& state = states_[index];
      if (std::exchange(state.last_pass, pass_) == pass_) continue;
      if (state.reads || index == kEnd) {
        closed.push_back(index);
      } else {
        open.insert(open.end(), state.next.begin(), state.next.end());
      }
    }
    std::ranges::sort(closed);
    return closed;
  }

  // Divides the characters into ranges that all of `states` treat alike, and says where each leads.
  std::vector<std::pair<CharacterRange, std::vector<int>>> Moves(const std::vector<int>& states) {
    std::vector<std::pair<CharacterRange, int>> edges;
    std::vector<char32_t> cuts;
    for (const int index : states) {
      if (index == kEnd) continue;
      for (const CharacterRange& range : states_[index].reads->ranges()) {
        edges.emplace_back(range, states_[index].next[0]);
        cuts.insert(cuts.end(), {range.first, range.last + 1});
      }
      if (!budget_.Spend(std::ssize(states_[index].reads->ranges()))) return {};
    }
    std::ranges::sort(cuts);
    cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
    std::vector<std::pair<CharacterRange, std::vector<int>>> moves;
    for (size_t i = 1; i < cuts.size(); ++i) moves.push_back({{cuts[i - 1], cuts[i] - 1}, {}});
    for (const auto& [range, target] : edges) {
      size_t i = std::ranges::lower_bound(cuts, range.first) - cuts.begin();
      for (; cuts[i] <= range.last && budget_.Spend(1); ++i) moves[i].second.push_back(target);
    }
    std::erase_if(moves, [](const auto& move) { return move.second.empty(); });
    return moves;
  }

 private:
  struct State {
    std::optional<CharacterSet> reads;
    std::vector<int> next;  // Just one if it reads.
    int last_pass = 0;
  };

  int AddState(State state) {
    budget_.Spend(kStepsForState + (state.reads ? std::ssize(state.reads->ranges()) : 0));
    states_.push_back(std::move(state));
    return static_cast<int>(states_.size() - 1);
  }

  int BuildRepeat(const Node& node, int next) {
    int start = next;
    if (node.most == kUnbounded) {
      start = AddState({.next = {next}});
      const int again = Build(node.parts[0], start);
      states_[start].next.push_back(again);
    }
    for (int i = node.least; i < node.most && budget_.Spend(1); ++i) {
      start = AddState({.next = {Build(node.parts[0], start), next}});
    }
    for (int i = 0; i < node.least && budget_.Spend(1); ++i) start = Build(node.parts[0], start);
    return start;
  }

  const Grammar& grammar_;
  Budget& budget_;
  std::vector<State> states_;
  int pass_ = 0;
};

}  // namespace

void Dfa::State::Append(CharacterRange range, int target) {
  if (!edges.empty() && edges.back().target == target &&
      edges.back().range.last + 1 == range.first) {
    edges.back().range.last = range.last;
  } else {
    edges.push_back({range, target});
  }
}

Dfa Dfa::Of(const Grammar& grammar, Part part, Budget& budget) {
  Nfa nfa(grammar, budget);
  Numbering<std::vector<int>> subsets;
  subsets.NumberOf(nfa.Close({nfa.Build(part, Nfa::kEnd)}));
  Dfa dfa;
  while (dfa.states_.size() < subsets.size()) {
    const std::vector<int> subset = subsets[dfa.states_.size()];
    State& state = dfa.states_.emplace_back();
    state.accepts = !subset.empty() && subset[0] == Nfa::kEnd;
    for (auto& [range, targets] : nfa.Moves(subset)) {
      if (!budget.Spend(kStepsForState)) break;
      state.Append(range, subsets.NumberOf(nfa.Close(std::move(targets))));
    }
  }
  return dfa;
}

Dfa Dfa::OfLength(int least, int most, Budget& budget) {
  Grammar grammar;
  return Of(grammar, grammar.Repeat(grammar.Characters(CharacterSet::All()), least, most), budget);
}

Dfa Dfa::OfWords(std::vector<std::string> words) {
  std::ranges::sort(words);  // So that a word can share only the last edge of a state.
  Dfa trie;
  trie.states_.emplace_back();
  for (const std::string& word : words) {
    int state = 0;
    for (size_t at = 0; at < word.size();) {
      const auto [character, size] = CharacterAt(word, at);
      const std::vector<Edge>& edges = trie.states_[state].edges;
      if (edges.empty() || edges.back().range.first != character) {
        trie.states_[state].Append({character, character}, trie.states_.size());
        trie.states_.emplace_back();
      }
      state = trie.states_[state].edges.back().target;
      at += size;
    }
    trie.states_[state].accepts = true;
  }
  return trie;
}

Dfa Dfa::Avoiding(const std::vector<std::string>& markers, Budget& budget) {
  Grammar grammar;
  std::vector<Part> ends(markers.size());
  std::ranges::transform(markers, ends.begin(), [&](const auto& end) { return grammar.Text(end); });
  Dfa dfa = Of(grammar, grammar.Sequence({grammar.FreeText(), grammar.Choice(ends)}), budget);
  for (State& state : dfa.states_) {
    if (state.accepts) state.edges.clear();
    state.accepts = !state.accepts;
  }
  dfa.Trim();
  return dfa;
}

Dfa Dfa::Complement() const {
  const int sink = static_cast<int>(states_.size());
  Dfa other;
  other.states_.resize(sink + 1);
  for (int i = 0; i < sink; ++i) {
    State& state = other.states_[i];
    state.accepts = !states_[i].accepts;
    char32_t next = 0;
    for (const Edge& edge : states_[i].edges) {
      if (edge.range.first > next) state.Append({next, edge.range.first - 1}, sink);
      state.Append(edge.range, edge.target);
      next = edge.range.last + 1;
    }
    if (next <= kLastCharacter) state.Append({next, kLastCharacter}, sink);
  }
  other.states_[sink] = {true, {{{0, kLastCharacter}, sink}}};
  return other;
}

Dfa Dfa::NotBeginning() const {
  Dfa other = Complement();
  for (State& state : other.states_) {
    if (!state.accepts) state.edges.clear();
  }
  return other;
}

Dfa Dfa::Without(const Dfa& other, Budget& budget) const {
  for (const State& state : other.states_) {
    if (!budget.Spend(1 + std::ssize(state.edges))) return *this;
  }
  return Intersect(other.Complement(), budget);
}

Dfa Dfa::Intersect(const Dfa& other, Budget& budget) const {
  Numbering<std::pair<int, int>> pairs;
  pairs.NumberOf({0, 0});
  Dfa both;
  while (both.states_.size() < pairs.size()) {
    const auto [mine, theirs] = pairs[both.states_.size()];
    const State& left = states_[mine];
    const State& right = other.states_[theirs];
    State& state = both.states_.emplace_back();
    state.accepts = left.accepts && right.accepts;
    if (!budget.Spend(kStepsForState + left.edges.size() + right.edges.size())) continue;
    for (auto a = left.edges.begin(), b = right.edges.begin();
         a != left.edges.end() && b != right.edges.end();) {
      const CharacterRange range = {std::max(a->range.first, b->range.first),
                                    std::min(a->range.last, b->range.last)};
      if (range.first <= range.last) state.Append(range, pairs.NumberOf({a->target, b->target}));
      ++(a->range.last < b->range.last ? a : b);
    }
  }
  both.Trim();
  return both;
}

void Dfa::Trim() {
  std::vector<std::vector<int>> sources(states_.size());
  std::vector<int> open;
  for (int i = 0; i < std::ssize(states_); ++i) {
    if (states_[i].accepts) open.push_back(i);
    for (const Edge& edge : states_[i].edges) sources[edge.target].push_back(i);
  }
  std::vector<bool> live(states_.size());
  while (!open.empty()) {
    const int state = open.back();
    open.pop_back();
    if (live[state]) continue;
    live[state] = true;
    open.insert(open.end(), sources[state].begin(), sources[state].end());
  }
  for (State& state : states_) {
    std::erase_if(state.edges, [&](const Edge& edge) { return !live[edge.target]; });
  }
}

// Splits groups of states until the members of each have the same edges to the same groups. A long
// chain takes as many rounds as it has states, and is left as it is.
Dfa Dfa::Minimal(Budget& budget) const {
  constexpr int kMostRounds = 64;
  std::vector<int> groups(states_.size());
  size_t count = 1;
  for (int round = 0; round < kMostRounds && !budget.exhausted(); ++round) {
    Dfa merged;
    Numbering<std::vector<char32_t>> kinds;
    std::vector<int> finer;
    for (const State& state : states_) {
      State coarse{.accepts = state.accepts};
      for (const Edge& edge : state.edges) coarse.Append(edge.range, groups[edge.target]);
      std::vector<char32_t> kind = {state.accepts};
      for (const auto& [range, target] : coarse.edges) {
        kind.insert(kind.end(), {range.first, range.last, static_cast<char32_t>(target)});
      }
      budget.Spend(kStepsForState + std::ssize(state.edges));
      finer.push_back(kinds.NumberOf(kind));
      if (merged.states_.size() < kinds.size()) merged.states_.push_back(std::move(coarse));
    }
    if (std::exchange(count, kinds.size()) == kinds.size()) return merged;
    groups = std::move(finer);
  }
  return *this;
}

bool Dfa::Matches(std::string_view text) const {
  const State* state = states_.data();
  for (size_t at = 0; at < text.size();) {
    const Utf8Character character = CharacterAt(text, at);
    const auto edge = std::ranges::lower_bound(state->edges, character.code_point, {},
                                               [](const Edge& each) { return each.range.last; });
    if (edge == state->edges.end() || edge->range.first > character.code_point) return false;
    state = &states_[edge->target];
    at += character.size;
  }
  return state->accepts;
}

bool Dfa::empty() const { return std::ranges::none_of(states_, &State::accepts); }

Part Dfa::AddTo(Grammar& grammar, Spelling spell) const {
  if (grammar.budget().exhausted()) return grammar.Choice({});
  std::vector<Part> rules(states_.size());
  for (Part& rule : rules) rule = grammar.Declare();
  for (size_t i = 0; i < states_.size() && !grammar.budget().exhausted(); ++i) {
    std::map<int, std::vector<CharacterRange>> by_target;
    for (const Edge& edge : states_[i].edges) by_target[edge.target].push_back(edge.range);
    std::vector<Part> choices;
    if (states_[i].accepts) choices.push_back(grammar.Text(""));
    for (auto& [target, ranges] : by_target) {
      grammar.budget().Spend(std::ssize(ranges));
      choices.push_back(grammar.Sequence({spell(CharacterSet(std::move(ranges))), rules[target]}));
    }
    grammar.Define(rules[i], std::move(choices));
  }
  return rules[0];
}

}  // namespace reprise::grammar
