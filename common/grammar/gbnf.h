// Reading GBNF, the notation for grammars that llama.cpp defines. Errors are INVALID_ARGUMENT.
#pragma once

#include <string_view>

#include "common/grammar/grammar.h"

namespace reprise::grammar {

// The rule `root` of a client's grammar, which may name no token. Errors are about `field`.
StatusOr<Part> AddGbnf(Grammar& grammar, std::string_view text, std::string_view field);

// The same for what Grammar::Write gave.
StatusOr<Part> ReadWrittenGrammar(Grammar& grammar, std::string_view text);

}  // namespace reprise::grammar
