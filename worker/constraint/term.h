// A term is a set of strings of symbols. It stands for a part of a grammar, or for what may follow
// the start of a reply.
#pragma once

#include <cstdint>

#include "common/base/token.h"

namespace reprise {

// A byte, or a special token.
using Symbol = int32_t;
constexpr Symbol SymbolOf(TokenId special) { return 256 + special; }

using TermId = int32_t;
inline constexpr TermId kDeadTerm = 0;   // The only term that has no string.
inline constexpr TermId kEmptyTerm = 1;  // Just the empty string.

struct Term {
  enum class Kind : uint8_t {
    kRange,   // One symbol, from `a` to `b`.
    kPair,    // Term `a`, and then term `b`.
    kChoice,  // One of the `b` terms that are listed from place `a` on.
    kRepeat,  // Term `a`, from `b` to `c` times. `c` may be grammar::kUnbounded.
  };

  static constexpr uint64_t BitOf(Symbol symbol) { return uint64_t{1} << (symbol % 64); }

  Kind kind = Kind::kChoice;
  bool has_empty = false;
  // Every text of this many plain characters begins one of its strings. It may be understated.
  uint8_t plain_run = 0;
  int32_t a = 0;
  int32_t b = 0;
  int32_t c = 0;
  uint64_t first = 0;  // The bits of the symbols with which its strings begin.
};

// These two work out the summaries of a term from those of its parts.

inline Term PairOf(TermId a, const Term& left, TermId b, const Term& right) {
  const bool right_leads = left.has_empty && right.plain_run > left.plain_run;
  return {.kind = Term::Kind::kPair,
          .has_empty = left.has_empty && right.has_empty,
          .plain_run = right_leads ? right.plain_run : left.plain_run,
          .a = a,
          .b = b,
          .first = left.first | (left.has_empty ? right.first : 0)};
}

inline void AddToChoice(const Term& member, Term& choice) {
  choice.has_empty = choice.has_empty || member.has_empty;
  if (member.plain_run > choice.plain_run) choice.plain_run = member.plain_run;
  choice.first |= member.first;
}

}  // namespace reprise
