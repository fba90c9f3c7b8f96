#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "worker/constraint/derivatives.h"

namespace reprise {

// Follows one reply through a grammar. A state is a plain value, so going back is keeping a copy.
// A token is allowed exactly if some text of the grammar begins with the reply and that token.
//
// Where a method takes a budget, its result is meaningless if the budget is then exhausted. Calling
// it again with more goes on from the work already done.
class Matcher {
 public:
  using State = TermId;

  // These outlive the matcher.
  Matcher(const CompiledGrammar& grammar, const Vocabulary& vocabulary);

  State start() const { return grammar_.root; }
  bool IsComplete(State state) const { return derivatives_[state].has_empty; }

  // kDeadTerm if the token is not allowed.
  State After(State state, TokenId token, grammar::Budget& budget);
  // Writes the allowed tokens to `mask`.
  void Fill(State state, std::span<uint32_t> mask, grammar::Budget& budget);

  // Frees memory if much has gathered, and returns what `state` has become. Then no other state is
  // valid. Exhausts the budget, and returns `state`, if that takes more than it has.
  State Tidy(State state, grammar::Budget& budget);
  // The same, however little has gathered. What work then costs depends on the state alone.
  State Forget(State state);

  // The steps spent since it last forgot. Nothing that it has done since would take more afresh.
  int64_t steps_remembered() const { return steps_ - steps_forgotten_; }
  // Just after Forget, this depends on the state alone. If it is false, it would be so then too.
  bool IsTooLarge() const;
  // All of its work so far, in visits to a node of the vocabulary's trees.
  int64_t effort() const;

 private:
  // A state's place in `moves_`.
  using Row = int32_t;
  static constexpr Row kDeadRow = 0;
  static constexpr Row kUnknown = -1;

  void ForgetMoves();
  State Derive(State state, Symbol symbol, grammar::Budget& budget);
  Row RowOf(State state, grammar::Budget& budget);
  Row FindMove(Row row, uint8_t byte, grammar::Budget& budget);
  // Passes over the plain tokens of up to `known` characters.
  void Walk(std::span<const TrieNode> trie, Row start, int known, uint32_t* mask,
            grammar::Budget& budget);
  size_t Bytes() const;

  const CompiledGrammar& grammar_;
  const Vocabulary& vocabulary_;
  Derivatives derivatives_;
  // For each state met, the row that each class of byte leads to, and then the state itself.
  std::vector<int32_t> moves_;
  absl::flat_hash_map<State, Row> rows_;
  absl::flat_hash_map<State, std::vector<uint32_t>> masks_;
  size_t tidy_at_;  // In bytes.
  // One byte stands for its class, so that work done for any serves all.
  std::array<uint8_t, 256> byte_of_class_{};
  int64_t steps_ = 0;
  int64_t steps_forgotten_ = 0;
  int64_t visits_ = 0;
};

}  // namespace reprise
