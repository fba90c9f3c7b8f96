#pragma once

#include <string_view>

#include "common/base/status.h"
#include "scheduler/api/shared/request.h"
#include "scheduler/config/options.h"

namespace reprise::anthropic {

struct MessageRequest : api::Request {
  bool omits_thinking = false;  // Only a thinking block's signature carries it.
};

// Reads a request for a message, or for the count of its tokens. Any member that is unknown or not
// implemented is refused by name, unless it cannot change the answer.
StatusOr<MessageRequest> ReadMessageRequest(std::string_view body, const RequestLimits& limits);

}  // namespace reprise::anthropic
