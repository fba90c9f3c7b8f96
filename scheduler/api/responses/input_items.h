#pragma once

#include <string>
#include <string_view>

#include "scheduler/api/shared/members.h"
#include "scheduler/api/shared/request.h"

namespace reprise::responses {

// Makes a chat's messages of `instructions` and `input`. The reasoning, text and calls of one reply
// are items of their own there, and become one message again.
void ReadInput(api::Members& body, api::Request& request);

// What the model calls a function. `space` is its namespace, or empty.
std::string QualifiedName(std::string_view space, std::string_view name);

}  // namespace reprise::responses
