#pragma once

#include <string>
#include <vector>

#include "common/grammar/pattern.h"

namespace reprise::grammar {

// All that is asked of a text at once.
struct TextRules {
  std::vector<const Pattern*> patterns;
  int least = 0;  // In characters.
  int most = kUnbounded;
  std::vector<std::string> markers;  // It holds none of these.

  Dfa ToDfa(Budget& budget) const;

  // Counting characters within a pattern takes a rule for each count. So where `most` is above 256,
  // the part has only some of the texts: each open-ended repeat of a lone pattern gets an equal
  // share of the length, and the last character of each marker is left out altogether.
  Part AddTo(Grammar& grammar, Spelling spell) const;
};

}  // namespace reprise::grammar
