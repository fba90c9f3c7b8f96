#pragma once

#include <optional>
#include <string_view>

#include "common/base/json.h"

namespace reprise::grammar {

// Why a keyword with this value is refused wherever it stands, if it is: it is never enforced, or
// the value has the wrong form. A key that no draft of JSON Schema defines is only a remark.
std::optional<std::string_view> FindFaultOfKeyword(std::string_view keyword, const Json& value);

// The JsonTypes that a name of `type` stands for, or 0.
int TypesNamed(const Json& name);

}  // namespace reprise::grammar
