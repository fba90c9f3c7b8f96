#pragma once

#include "common/base/json.h"
#include "common/base/status.h"
#include "scheduler/api/openai/completion_request.h"

namespace reprise::openai {

// Refuses, by name, the first member of `body` that asks for something Reprise does not do. An
// unknown member counts as one, since nothing says that ignoring it would be harmless.
Status CheckOptionsAreSupported(Endpoint endpoint, const Json& body);

}  // namespace reprise::openai
