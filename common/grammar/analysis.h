#pragma once

#include <string_view>
#include <vector>

#include "common/grammar/grammar.h"

namespace reprise::grammar {

// Facts about each part of a grammar, by its index.
struct Analysis {
  std::vector<bool> matches_something;
  std::vector<bool> matches_empty;
  // The parts that some text of the root goes through, each after all that it can begin with.
  std::vector<Part> used;
};

// Takes linear time. INVALID_ARGUMENT, about `field`, if `root` matches nothing, or if a part that
// it uses can begin with itself or goes past `max_depth`.
StatusOr<Analysis> Analyse(const Grammar& grammar, Part root, std::string_view field,
                           int max_depth = kMaxLeadingDepth);

}  // namespace reprise::grammar
