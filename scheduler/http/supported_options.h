#pragma once

#include "common/base/json.h"
#include "common/base/status.h"
#include "scheduler/http/completion_request.h"

namespace reprise::http {

// Refuses, by name, the first member of `body` that asks for something Reprise does not do. An
// unknown member counts as one, since nothing says that ignoring it would be harmless.
Status CheckOptionsAreSupported(Endpoint endpoint, const Json& body);

}  // namespace reprise::http
