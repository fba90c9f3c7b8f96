#include "worker/constraint/derivatives.h"

#include <algorithm>
#include <utility>

#include "common/grammar/grammar.h"

namespace reprise {
namespace {

// Room for a grammar's own depth, and for as much again of readings that stay ambiguous.
constexpr int kMaxDepth = 2 * grammar::kMaxLeadingDepth;

}  // namespace

TermId Derivatives::Derive(TermId id, Symbol symbol, grammar::Budget& budget) {
  const Term& term = (*this)[id];
  if ((term.first & Term::BitOf(symbol)) == 0) return kDeadTerm;
  if (term.kind == Term::Kind::kRange) {
    return symbol >= term.a && symbol <= term.b ? kEmptyTerm : kDeadTerm;
  }
  if (depth_ == kMaxDepth) budget.Exhaust();
  if (!budget.Spend(1)) return kDeadTerm;
  if (const auto known = results_.find({id, symbol}); known != results_.end()) {
    deepest_ = std::max(deepest_, depth_ + known->second.depth);
    if (depth_ + known->second.depth > kMaxDepth) budget.Exhaust();
    return known->second.term;
  }

  const size_t base = stack_.size();
  const int deepest_before = std::exchange(deepest_, ++depth_);
  PushDerivatives(id, symbol, budget);
  --depth_;
  const TermId result = Choice(base, budget);
  if (!budget.exhausted()) results_[{id, symbol}] = {result, deepest_ - depth_};
  deepest_ = std::max(deepest_, deepest_before);
  return result;
}

void Derivatives::PushDerivatives(TermId id, Symbol symbol, grammar::Budget& budget) {
  const auto push = [&](TermId result) {
    if (result != kDeadTerm) stack_.push_back(result);
  };
  Term term = (*this)[id];  // A copy, since terms move as more are added.
  if (term.kind == Term::Kind::kChoice) {
    budget.Spend(term.b / 8);
    for (int i = 0; i < term.b; ++i) push(Derive(Member(id, i), symbol, budget));
  } else if (term.kind == Term::Kind::kRepeat) {
    const TermId round = Derive(term.a, symbol, budget);
    if (round != kDeadTerm) push(Pair(round, AfterOneRound(id), budget));
  } else {
    for (; term.kind == Term::Kind::kPair; id = term.b, term = (*this)[id]) {
      push(Pair(Derive(term.a, symbol, budget), term.b, budget));
      if (!(*this)[term.a].has_empty || !budget.Spend(1)) return;
    }
    push(Derive(id, symbol, budget));
  }
}

TermId Derivatives::Add(const Term& term) {
  terms_.push_back(term);
  return static_cast<TermId>(grammar_->terms.size() + terms_.size() - 1);
}

TermId Derivatives::Intern(const Term& term) {
  const auto [place, fresh] = interned_.try_emplace({term.kind, term.a, term.b, term.c});
  if (fresh) place->second = Add(term);
  return place->second;
}

// Derived pairs nest to the right, like a stack, so a step costs the same at any depth of a reply.
TermId Derivatives::Pair(TermId a, TermId b, grammar::Budget& budget) {
  if (a == kDeadTerm) return kDeadTerm;
  if (b == kEmptyTerm) return a;
  const size_t base = stack_.size();
  for (; IsOwn(a) && (*this)[a].kind == Term::Kind::kPair; a = (*this)[a].b) {
    stack_.push_back((*this)[a].a);
  }
  if (a != kEmptyTerm) stack_.push_back(a);
  for (; stack_.size() > base; stack_.pop_back()) {
    if (budget.Spend(1)) b = Intern(PairOf(stack_.back(), (*this)[stack_.back()], b, (*this)[b]));
  }
  return b;
}

TermId Derivatives::AfterOneRound(TermId repeat) {
  Term rest = (*this)[repeat];
  const bool bounded = rest.c != grammar::kUnbounded;
  if (!bounded && rest.b == 0) return repeat;
  if (bounded && --rest.c == 0) return kEmptyTerm;
  rest.b = std::max(rest.b - 1, 0);
  rest.has_empty = rest.b == 0;
  if (bounded && rest.c < rest.plain_run) rest.plain_run = rest.c;
  return Intern(rest);
}

TermId Derivatives::Choice(size_t base, grammar::Budget& budget) {
  if (stack_.size() <= base + 1) {
    const TermId only = stack_.size() == base ? kDeadTerm : stack_.back();
    stack_.resize(base);
    return only;
  }
  std::vector<TermId> members;
  for (; stack_.size() > base; stack_.pop_back()) {
    const TermId id = stack_.back();
    const Term& term = (*this)[id];
    if (!IsOwn(id) || term.kind != Term::Kind::kChoice) {
      members.push_back(id);
    } else if (budget.Spend(term.b)) {
      members.insert(members.end(), members_.begin() + term.a, members_.begin() + term.a + term.b);
    }
  }
  return budget.Spend(2 + std::ssize(members)) ? InternChoice(std::move(members)) : kDeadTerm;
}

TermId Derivatives::InternChoice(std::vector<TermId> members) {
  std::ranges::sort(members);
  members.erase(std::unique(members.begin(), members.end()), members.end());
  if (members.size() == 1) return members[0];
  const auto [place, fresh] = choices_.try_emplace(members);
  if (!fresh) return place->second;
  Term choice{.a = static_cast<int32_t>(members_.size()),
              .b = static_cast<int32_t>(members.size())};
  for (const TermId member : members) AddToChoice((*this)[member], choice);
  members_.insert(members_.end(), members.begin(), members.end());
  return place->second = Add(choice);
}

TermId Derivatives::Compact(TermId kept) {
  const auto first_own = static_cast<TermId>(grammar_->terms.size());
  std::vector<TermId> new_ids(terms_.size(), kDeadTerm);  // At first, any other id means "needed".
  const auto need = [&](TermId id) {
    if (IsOwn(id)) new_ids[id - first_own] = kEmptyTerm;
  };
  need(kept);
  for (ptrdiff_t i = std::ssize(terms_) - 1; i >= 0; --i) {
    if (new_ids[i] == kDeadTerm) continue;
    const Term& term = terms_[i];
    if (term.kind == Term::Kind::kChoice) std::for_each_n(members_.begin() + term.a, term.b, need);
    if (term.kind != Term::Kind::kPair) continue;  // What a repeat repeats is the grammar's.
    need(term.a);
    need(term.b);
  }

  Derivatives fresh(*grammar_);
  const auto moved = [&](TermId id) { return IsOwn(id) ? new_ids[id - first_own] : id; };
  for (size_t i = 0; i < terms_.size(); ++i) {
    if (new_ids[i] == kDeadTerm) continue;
    Term term = terms_[i];
    if (term.kind == Term::Kind::kChoice) {
      std::vector<TermId> members(term.b);
      std::transform(&members_[term.a], &members_[term.a] + term.b, members.begin(), moved);
      new_ids[i] = fresh.InternChoice(std::move(members));
      continue;
    }
    if (term.kind == Term::Kind::kPair)
      std::tie(term.a, term.b) = std::pair(moved(term.a), moved(term.b));
    new_ids[i] = fresh.Intern(term);
  }
  kept = moved(kept);
  *this = std::move(fresh);
  return kept;
}

}  // namespace reprise
