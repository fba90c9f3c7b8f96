#pragma once

#include <cstdint>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/grammar/limits.h"
#include "worker/constraint/compiled_grammar.h"

namespace reprise {

// The derivative of a term by a symbol is what may follow that symbol (Brzozowski, 1964). This
// makes them on demand, as further terms beside a grammar's own, and gives equal ones one id. So a
// loop of the grammar comes back to the same term, and ambiguous readings share what they can.
class Derivatives {
 public:
  // `grammar` outlives this.
  explicit Derivatives(const CompiledGrammar& grammar) : grammar_(&grammar) {}

  const Term& operator[](TermId id) const {
    return IsOwn(id) ? terms_[id - grammar_->terms.size()] : grammar_->terms[id];
  }

  // The result is meaningless if the budget is then exhausted, but the work is not lost.
  TermId Derive(TermId id, Symbol symbol, grammar::Budget& budget);

  // Forgets all that `kept` does not need, and returns its new id.
  TermId Compact(TermId kept);
  size_t terms() const { return terms_.size() + members_.size() / 8; }
  size_t results() const { return results_.size(); }

 private:
  struct Result {
    TermId term = kDeadTerm;
    int depth = 0;  // That it took, so that what is too deep does not depend on what is known.
  };

  bool IsOwn(TermId id) const { return id >= std::ssize(grammar_->terms); }
  TermId Member(TermId choice, int index) const {
    return (IsOwn(choice) ? members_ : grammar_->members)[(*this)[choice].a + index];
  }

  void PushDerivatives(TermId id, Symbol symbol, grammar::Budget& budget);
  TermId Add(const Term& term);
  TermId Intern(const Term& term);
  TermId Pair(TermId a, TermId b, grammar::Budget& budget);
  TermId AfterOneRound(TermId repeat);
  // Of the terms on the stack from `base` on, which it takes off.
  TermId Choice(size_t base, grammar::Budget& budget);
  TermId InternChoice(std::vector<TermId> members);

  const CompiledGrammar* grammar_;
  std::vector<Term> terms_;  // Each comes after the terms that it is made of.
  std::vector<TermId> members_;
  absl::flat_hash_map<std::tuple<Term::Kind, int32_t, int32_t, int32_t>, TermId> interned_;
  absl::flat_hash_map<std::vector<TermId>, TermId> choices_;
  absl::flat_hash_map<std::pair<TermId, Symbol>, Result> results_;
  std::vector<TermId> stack_;
  int depth_ = 0;
  int deepest_ = 0;  // Within the derivative that is being made.
};

}  // namespace reprise
