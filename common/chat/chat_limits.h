#pragma once

#include "common/base/json.h"
#include "common/jinja/limits.h"

namespace reprise {

// Bounds on the work of turning one chat into text.
struct ChatLimits {
  jinja::Limits rendering;
  int max_json_depth = kDefaultJsonDepth;  // Of tools, their arguments, and template arguments.
};

}  // namespace reprise
