#pragma once

#include "scheduler/api/shared/members.h"
#include "scheduler/api/shared/request.h"

namespace reprise::anthropic {

// Makes a chat of `system` and `messages`. Each result of a tool becomes a message of its own, and
// a last message of the assistant's is continued.
void ReadConversation(api::Members& body, api::Request& request);

}  // namespace reprise::anthropic
