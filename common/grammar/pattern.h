// Regular expressions, in the syntax that JavaScript and Python share.
#pragma once

#include <optional>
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
  // Where the two languages disagree on a text, it matches perhaps, but not surely. So a text is
  // sure not to match only if it is outside the second reading.
  enum class Reading { kSurely, kPerhaps };

  // INVALID_ARGUMENT, with a message that follows the pattern's name, as in "has a back-reference".
  static StatusOr<Pattern> Parse(std::string_view text, Extent extent, Budget& budget,
                                 Reading reading = Reading::kSurely);

  Dfa ToDfa(Budget& budget) const;

  Grammar parts;  // Sets of characters, and sequences, choices and repeats of those.
  Part body{};
  std::vector<Condition> conditions;  // From the look-aheads at its start.
  // Only in a format: how its texts begin, which is kept short where their length is counted.
  std::optional<Part> head;
};

}  // namespace reprise::grammar
