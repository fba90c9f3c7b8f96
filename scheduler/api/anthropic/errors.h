// Failures as Anthropic reports them: {"type": "error", "error": {"type", "message"}}.
#pragma once

#include "common/base/status.h"
#include "common/net/http/message.h"

namespace reprise::anthropic {

http::Response ErrorResponse(const Status& error);

}  // namespace reprise::anthropic
