#pragma once

#include <string_view>

#include "common/grammar/pattern.h"

namespace reprise::grammar {

// The usual texts of a JSON schema's `format`. Null for a name that the standard does not have,
// which is only a remark. INVALID_ARGUMENT for one that it has and that cannot be enforced.
StatusOr<const Pattern*> FindStringFormat(std::string_view name);

}  // namespace reprise::grammar
