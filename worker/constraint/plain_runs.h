#pragma once

#include <cstdint>
#include <vector>

#include "common/grammar/analysis.h"

namespace reprise {

// By part: Term::plain_run for the two forms in which a grammar takes nearly any text, and 0 for
// the rest. One is a repeat of a character. The other is a rule of an automaton, which is a choice
// between characters that each lead to such a rule.
std::vector<uint8_t> FindPlainRuns(const grammar::Grammar& grammar,
                                   const grammar::Analysis& analysis);

}  // namespace reprise
