#pragma once

#include <optional>

#include "common/base/json.h"
#include "common/jinja/limits.h"
#include "common/reply/reply_format.h"

namespace reprise {

struct ChatOptions {
  // These two bound the work of turning one chat into text.
  jinja::Limits rendering;
  int max_json_depth = kDefaultJsonDepth;  // Of tools, their arguments, and template arguments.
  // In place of the one that the template shows.
  std::optional<ReplyFormat> reply_format;
};

}  // namespace reprise
