// A string that is written without quotes may look like a value of another type, as 1 does.
#pragma once

#include <string>

#include "common/grammar/schema_reader.h"

namespace reprise::grammar {

// A `pattern` for the strings that cannot be taken for a value that has one of `types` and fails
// `schemas`. Empty if none can.
StatusOr<std::string> PatternAgainstLookAlikes(SchemaReader& reader, const Schemas& schemas,
                                               int types);

}  // namespace reprise::grammar
