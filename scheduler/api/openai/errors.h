// Failures as OpenAI reports them: {"error": {"message", "type", "param", "code"}}.
#pragma once

#include <string_view>

#include "common/base/status.h"
#include "common/net/http/message.h"

namespace reprise::openai {

http::Response ErrorResponse(const Status& error);

}  // namespace reprise::openai
