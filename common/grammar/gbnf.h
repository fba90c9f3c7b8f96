#pragma once

#include <string_view>

#include "common/grammar/grammar.h"

namespace reprise::grammar {

// The rule `root` of a client's grammar in GBNF. Errors are INVALID_ARGUMENT, about `field`.
StatusOr<Part> AddGbnf(Grammar& grammar, std::string_view text, std::string_view field);

}  // namespace reprise::grammar
