// Failures as OpenAI reports them: {"error": {"message", "type", "param", "code"}}.
#pragma once

#include <string_view>

#include "common/base/status.h"
#include "common/net/http/message.h"

namespace reprise::http {

// RESOURCE_EXHAUSTED is 429 if it carries a retry delay, and 413 if waiting would not help.
Response ErrorResponse(const Status& error);

// For a failure that only HTTP has, and so no Status describes.
Response ErrorResponse(int status, std::string_view code, std::string_view message);

}  // namespace reprise::http
