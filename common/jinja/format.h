// Python's two string formatters. Strings are formatted whole; a width, a sign or a precision is
// for numbers only. Anything else throws Error.
#pragma once

#include "common/jinja/object.h"
#include "common/jinja/text.h"
#include "common/jinja/value.h"

namespace reprise::jinja {

// `pattern % values`, with the conversions s, r, d, x, e and f.
Text FormatWithPercent(const Text& pattern, const Value& values);

// `pattern.format(arguments)`, with fields that are empty, numbered or named.
Text FormatWithBraces(const Text& pattern, const Arguments& arguments);

}  // namespace reprise::jinja
