// The options that OpenAI's completions and its Responses API spell alike.
#pragma once

#include <string>
#include <string_view>

#include "scheduler/api/shared/members.h"
#include "scheduler/api/shared/request.h"

namespace reprise::openai {

// The shared options, `stop`, the end user, caching, and what concerns only billing or storage.
// `history` names the member whose content parts may be cache breakpoints.
void ReadPlatformOptions(api::Members& body, std::string_view history, api::Request& request);

// `tool_choice` and `parallel_tool_calls`, once the tools have been added. `is_nested` says that a
// choice keeps its details in a member named for its type, as in a chat.
void ReadToolChoice(api::Members& body, bool is_nested, v1::Chat& chat);

// An object that is of the `type` "text", "json_object" or "json_schema". `is_nested` is as above.
void ReadFormat(api::Members& format, bool is_nested, api::Request& request);

}  // namespace reprise::openai
