#pragma once

#include <string>

#include "common/grammar/analysis.h"

namespace reprise::grammar {

// The parts that `root` uses, as GBNF in ASCII with no brackets. ReadWrittenGrammar reads it.
std::string WriteGbnf(const Grammar& grammar, Part root, const Analysis& analysis);

}  // namespace reprise::grammar
