#pragma once

#include <memory>

#include "common/net/http/connection.h"
#include "scheduler/api/openai/completion_request.h"
#include "scheduler/service/frontend.h"
#include "scheduler/tenants/tenant.h"

namespace reprise::openai {

// Answers the connection's current request, with one Generate for each choice. Replies are read no
// faster than the client takes them, and are all cancelled if it leaves or if one fails. Call it
// on the connection's thread.
void StartCompletion(Frontend& frontend, std::shared_ptr<http::Connection> connection,
                     Caller caller, CompletionRequest request);

}  // namespace reprise::openai
