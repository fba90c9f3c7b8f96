#pragma once

#include <span>

#include "common/base/status.h"
#include "common/grammar/grammar.h"
#include "common/reply/mark_parts.h"
#include "common/reply/reply_format.h"
#include "common/reply/tool.h"

namespace reprise {

struct CallRules {
  bool one_call = false;
  // Whether a tool that is not strict is held to its schema too, if all of that can be enforced.
  // Otherwise its arguments are any object.
  bool prefers_schemas = false;
};

// One call or more to any of `tools`, with the marks around them. A strict tool whose schema cannot
// be enforced is INVALID_ARGUMENT.
StatusOr<grammar::Part> AddCalls(MarkParts& marks, const CallFormat& format,
                                 std::span<const Tool> tools, CallRules rules);

}  // namespace reprise
