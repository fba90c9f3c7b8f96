#pragma once

#include <string_view>

#include "common/grammar/grammar.h"

namespace reprise::grammar {

// The texts that `pattern` matches as a whole. Errors are INVALID_ARGUMENT, about `field`.
StatusOr<Part> AddRegex(Grammar& grammar, std::string_view pattern, std::string_view field);

}  // namespace reprise::grammar
