#pragma once

#include <memory>
#include <string>
#include <vector>

#include "common/base/json.h"
#include "common/base/status.h"

namespace reprise {

// What a reply needs to know of a tool's definition.
struct Tool {
  std::string name;
  std::shared_ptr<const Json> parameters;  // A JSON schema. Null if it has none.
  bool is_strict = false;
  std::string field;  // Where its name and parameters are in the request: "tools[0].function".
};

// Each definition is the text of {"type": "function", "function": {...}}, or of the inner object.
// Their depth must have been checked. Errors are INVALID_ARGUMENT, and name the field.
StatusOr<std::vector<Tool>> ReadTools(const std::vector<std::string>& definitions);

}  // namespace reprise
