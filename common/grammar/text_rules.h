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

  // Counting characters takes a rule for each count and each state of a pattern, unless a lone
  // pattern has just one repeat that varies. Where `most` is above 256, markers are not followed
  // in that way: the last character of each is left out altogether.
  Part AddTo(Grammar& grammar, Spelling spell) const;
};

}  // namespace reprise::grammar
