#pragma once

#include <memory>

#include "common/net/http/connection.h"
#include "scheduler/frontend.h"
#include "scheduler/http/completion_request.h"
#include "scheduler/tenants/tenant.h"

namespace reprise::http {

// Answers the connection's current request, with one Generate for each choice. Replies are read no
// faster than the client takes them, and are all cancelled if it leaves or if one fails. Call it
// on the connection's thread.
void StartCompletion(Frontend& frontend, std::shared_ptr<Connection> connection, Caller caller,
                     CompletionRequest request);

}  // namespace reprise::http
