// Sets of texts as deterministic automata, for what a grammar cannot say: "and", and "not".
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/grammar/grammar.h"

namespace reprise::grammar {

// The ways in which one character of a set may be written.
using Spelling = absl::FunctionRef<Part(const CharacterSet&)>;

// A result is meaningless if the budget was exhausted in making it.
class Dfa {
 public:
  // `part` has no recursion and no tokens.
  static Dfa Of(const Grammar& grammar, Part part, Budget& budget);
  static Dfa OfLength(int least, int most, Budget& budget);
  static Dfa OfWords(std::vector<std::string> words);
  // The texts that hold none of `markers`.
  static Dfa Avoiding(const std::vector<std::string>& markers, Budget& budget);

  Dfa Complement() const;
  // The texts that begin with none of these.
  Dfa NotBeginning() const;
  // Unlike Complement, this is charged for the whole of `other`.
  Dfa Without(const Dfa& other, Budget& budget) const;
  Dfa Intersect(const Dfa& other, Budget& budget) const;
  Dfa Minimal(Budget& budget) const;

  bool Matches(std::string_view text) const;
  bool empty() const;

  Part AddTo(Grammar& grammar, Spelling spell) const;

 private:
  struct Edge {
    CharacterRange range;
    int target = 0;
  };
  struct State {
    bool accepts = false;
    std::vector<Edge> edges;  // Ascending and disjoint.

    void Append(CharacterRange range, int target);
  };

  // Drops the edges from which no text can be completed.
  void Trim();

  std::vector<State> states_;  // The first is the start.
};

}  // namespace reprise::grammar
