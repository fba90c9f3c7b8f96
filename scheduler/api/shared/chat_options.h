// The parts of a chat that several dialects have under different names.
#pragma once

#include <string>
#include <string_view>

#include "common/base/json.h"
#include "reprise/v1/inference.pb.h"
#include "scheduler/api/shared/members.h"
#include "scheduler/api/shared/request.h"

namespace reprise::api {

// `origin` is the place in the body that errors about the message or the call will name.
v1::Message& AddMessage(std::string_view role, std::string origin, Request& request);
// To the last message.
v1::ToolCall& AddCall(std::string origin, Request& request);

// Reads a tool's `name`, `description`, `strict` and schema into OpenAI's `function`. The members
// come in one order, because templates print them as they come.
Json ReadFunction(Members& tool, std::string_view schema_name);
// `read` is where the function came from.
void AddTool(Json function, Members& read, Request& request);

// Call these two once the tools have been added. `mode` is "auto", "none", "required" or empty.
void ChooseTools(std::string_view mode, v1::Chat& chat);
void ForceTool(std::string name, v1::Chat& chat);

// Gives the template `chat_template_kwargs` and `own`, an object with what the dialect's options
// ask of it.
void ReadTemplateArguments(Members& body, const Json& own, v1::Chat& chat);

}  // namespace reprise::api
