#include "scheduler/api/shared/chat_options.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "common/base/fault.h"
#include "common/base/json_digits.h"
#include "common/base/json_fields.h"

namespace reprise::api {

v1::Message& AddMessage(std::string_view role, std::string origin, Request& request) {
  v1::Chat& chat = *request.generate.mutable_chat();
  request.spellings.emplace_back(fmt::format("messages[{}]", chat.messages_size()),
                                 std::move(origin));
  v1::Message& message = *chat.add_messages();
  message.set_role(std::string(role));
  return message;
}

v1::ToolCall& AddCall(std::string origin, Request& request) {
  v1::Chat& chat = *request.generate.mutable_chat();
  const int last = chat.messages_size() - 1;
  v1::Message& message = *chat.mutable_messages(last);
  const std::string calls = fmt::format("messages[{}].tool_calls", last);
  if (message.tool_calls().empty()) request.spellings.emplace_back(calls, origin);
  request.spellings.emplace_back(fmt::format("{}[{}]", calls, message.tool_calls_size()),
                                 std::move(origin));
  return *message.add_tool_calls();
}

Json ReadFunction(Members& tool, std::string_view schema_name) {
  const std::string name = tool.String("name").value_or("");
  if (name.empty()) tool.Reject("name", "a name");
  Json function = Json::object();
  function["name"] = name;
  if (auto description = tool.String("description")) {
    function["description"] = *std::move(description);
  }
  if (const Json* schema = tool.Take(schema_name)) {
    if (!schema->is_object()) tool.Reject(schema_name, "an object");
    function["parameters"] = *schema;
  }
  if (tool.Boolean("strict").value_or(false)) function["strict"] = true;
  tool.AllowOnly("allowed_callers", R"(["direct"])");
  return function;
}

void AddTool(Json function, Members& read, Request& request) {
  // A short entry becomes a long one here, before any budget has counted it.
  constexpr int kMostTools = 1 << 16;
  v1::Chat& chat = *request.generate.mutable_chat();
  if (chat.tools_size() == kMostTools) {
    return read.Fail(BadField("tools", "has more than {} functions", kMostTools));
  }
  const std::string& origin = read.path();
  const std::string ours = fmt::format("tools[{}]", chat.tools_size());
  request.spellings.emplace_back(ours, origin);
  request.spellings.emplace_back(ours + ".function", origin);
  Json tool = Json::object();
  tool["type"] = "function";
  tool["function"] = std::move(function);
  chat.add_tools(DumpJsonWithDigits(tool));
}

void ChooseTools(std::string_view mode, v1::Chat& chat) {
  if (mode == "none") chat.clear_tools();
  if (mode == "required") chat.set_tool_choice("required");
}

void ForceTool(std::string name, v1::Chat& chat) {
  if (!name.empty() && name != "auto" && name != "none" && name != "required") {
    return chat.set_tool_choice(std::move(name));
  }
  // As a choice, that name would mean something else.
  chat.set_tool_choice("required");
  chat.add_allowed_tools(std::move(name));
  chat.set_parallel_tool_calls(false);
}

void ReadTemplateArguments(Members& body, const Json& own, v1::Chat& chat) {
  const Json* given = body.Take("chat_template_kwargs");
  if (given != nullptr && !given->is_object()) {
    return body.Reject("chat_template_kwargs", "an object");
  }
  Json arguments = given != nullptr ? *given : Json::object();
  for (const auto& [name, value] : own.get_ref<const Json::object_t&>()) {
    if (const Json* other = Member(arguments, name); other != nullptr && *other != value) {
      body.Fail(BadField("chat_template_kwargs." + name, "is {}, but another option makes it {}",
                         Excerpt(other), Excerpt(&value)));
    }
    arguments[name] = value;
  }
  if (!arguments.empty()) chat.set_template_arguments(DumpJsonWithDigits(arguments));
}

}  // namespace reprise::api
