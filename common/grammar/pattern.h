// Regular expressions, in the syntax that JavaScript and Python share.
#pragma once

#include <string_view>
#include <vector>

#include "common/grammar/dfa.h"

namespace reprise::grammar {

// The texts that match `body` and every condition, each as a whole.
struct Pattern {
  struct Condition {
    Part part{};
    bool negated = false;
  };
  enum class Extent { kWholeText, kAnywhere };

  // INVALID_ARGUMENT, with a message that follows the pattern's name, as in "has a back-reference".
  static StatusOr<Pattern> Parse(std::string_view text, Extent extent, Budget& budget);

  Dfa ToDfa(Budget& budget) const;

  Grammar parts;  // Sets of characters, and sequences, choices and repeats of those.
  Part body{};
  std::vector<Condition> conditions;  // From the look-aheads at its start.
};

}  // namespace reprise::grammar
