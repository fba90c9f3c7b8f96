#pragma once

#include <cstddef>

#include "common/base/status.h"
#include "common/net/http/message.h"

namespace reprise::http {

// How much of a request's path or header an error's message repeats.
inline constexpr size_t kLongestQuotation = 200;

// The status and the standard headers of an answer that reports `error`, with no body.
// RESOURCE_EXHAUSTED is 429 if it carries a retry delay, and 413 if waiting would not help.
Response RefusalHead(const Status& error);

}  // namespace reprise::http
