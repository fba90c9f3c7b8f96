#include "common/chat/openai_prompt.h"

#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "common/model/json_fields.h"

namespace reprise {
namespace {

// Reads a list of objects with `read(object, path)`. An absent list is empty.
template <typename T, typename Read>
StatusOr<std::vector<T>> ReadObjects(const Json* list, const std::string& path, Read read) {
  std::vector<T> items;
  if (list == nullptr) return items;
  if (!list->is_array()) return BadMember(path, list, "a list");
  for (const Json& object : *list) {
    const std::string item_path = fmt::format("{}[{}]", path, items.size());
    if (!object.is_object()) return BadMember(item_path, &object, "an object");
    ASSIGN_OR_RETURN(items.emplace_back(), read(object, item_path));
  }
  return items;
}

StatusOr<std::string> ReadPart(const Json& part, const std::string& path) {
  const Json* type = Member(part, "type");
  if (type == nullptr || (*type != "text" && *type != "refusal")) {
    return BadMember(path + ".type", type, "\"text\": other content is not supported");
  }
  // A part keeps its text under the name of its type.
  const auto& name = type->get_ref<const std::string&>();
  const Json* text = Member(part, name);
  if (text == nullptr || !text->is_string()) return BadMember(path + "." + name, text, "a string");
  return text->get<std::string>();
}

StatusOr<std::string> ReadContent(const Json& content, const std::string& path) {
  if (content.is_string()) return content.get<std::string>();
  if (!content.is_array()) return BadMember(path, &content, "a string or a list of parts");
  ASSIGN_OR_RETURN(const auto parts, ReadObjects<std::string>(&content, path, ReadPart));
  std::string text;
  for (const std::string& part : parts) text += part;
  return text;
}

// The member `function` of a tool or of a call, once it is known to have a name.
StatusOr<const Json*> FunctionOf(const Json& object, const std::string& path) {
  if (const Json* type = Member(object, "type"); type != nullptr && *type != "function") {
    return BadMember(path + ".type", type, "\"function\"");
  }
  const Json* function = Member(object, "function");
  if (function == nullptr || !function->is_object()) {
    return BadMember(path + ".function", function, "an object");
  }
  const Json* name = Member(*function, "name");
  if (name == nullptr || !name->is_string() || name->get_ref<const std::string&>().empty()) {
    return BadMember(path + ".function.name", name, "a name");
  }
  return function;
}

StatusOr<std::string> ReadTool(const Json& tool, const std::string& path) {
  RETURN_IF_ERROR(FunctionOf(tool, path).status());
  return DumpJson(tool);
}

StatusOr<ToolCall> ReadToolCall(const Json& object, const std::string& path) {
  ASSIGN_OR_RETURN(const Json* function, FunctionOf(object, path));
  JsonFields fields(object, path + ".");
  ToolCall call{fields.String("id").value_or(""), function->at("name").get<std::string>()};
  RETURN_IF_ERROR(fields.status());
  if (const Json* arguments = Member(*function, "arguments")) {
    call.arguments = arguments->is_string() ? arguments->get<std::string>() : DumpJson(*arguments);
  }
  return call;
}

// Refuses members that would change the prompt if they were honoured.
Status RefuseMembers(const Json& object, std::string_view prefix,
                     std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    const Json* value = Member(object, name);
    if (value != nullptr && *value != false && !value->empty()) {
      return InvalidArgument("{}{} is not supported", prefix, name);
    }
  }
  return OkStatus();
}

StatusOr<ChatMessage> ReadMessage(const Json& object, const std::string& path) {
  RETURN_IF_ERROR(RefuseMembers(object, path + ".", {"function_call", "audio"}));
  if (Member(object, "role") == nullptr) return InvalidArgument("{}.role is missing", path);
  JsonFields fields(object, path + ".");
  ChatMessage message;
  message.role = fields.String("role").value_or("");
  message.name = fields.String("name").value_or("");
  message.reasoning =
      fields.String("reasoning_content").value_or(fields.String("reasoning").value_or(""));
  message.tool_call_id = fields.String("tool_call_id").value_or("");
  RETURN_IF_ERROR(fields.status());
  if (const Json* content = Member(object, "content")) {
    ASSIGN_OR_RETURN(message.content, ReadContent(*content, path + ".content"));
  }
  ASSIGN_OR_RETURN(message.tool_calls, ReadObjects<ToolCall>(Member(object, "tool_calls"),
                                                             path + ".tool_calls", ReadToolCall));
  return message;
}

Status ApplyToolChoice(const Json* choice, ChatRequest& chat) {
  if (choice == nullptr || *choice == "auto") return OkStatus();
  if (*choice != "none") {
    return BadMember("tool_choice", choice, R"("auto" or "none": forcing a call is not supported)");
  }
  chat.tools.clear();
  return OkStatus();
}

Status ReadTemplateOptions(const Json& body, ChatRequest& chat) {
  const Json* given = Member(body, "chat_template_kwargs");
  if (given != nullptr && !given->is_object()) {
    return BadMember("chat_template_kwargs", given, "an object");
  }
  Json arguments = given != nullptr ? *given : Json::object();
  JsonFields fields(body);
  if (const std::optional<std::string> effort = fields.String("reasoning_effort")) {
    arguments.emplace("reasoning_effort", *effort);
  }
  // transformers' callers are used to finding this among the template's arguments.
  JsonFields argument_fields(arguments, "chat_template_kwargs.");
  chat.add_generation_prompt =
      fields.Boolean("add_generation_prompt")
          .value_or(argument_fields.Boolean("add_generation_prompt").value_or(true));
  RETURN_IF_ERROR(argument_fields.status());
  arguments.erase("add_generation_prompt");
  if (!arguments.empty()) chat.template_arguments = DumpJson(arguments);
  return fields.status();
}

}  // namespace

StatusOr<ChatRequest> ReadOpenAiChat(const Json& body) {
  const Json* messages = Member(body, "messages");
  if (messages == nullptr) return InvalidArgument("messages is missing");
  RETURN_IF_ERROR(RefuseMembers(
      body, "",
      {"functions", "function_call", "chat_template", "continue_final_message", "documents"}));
  ChatRequest chat;
  ASSIGN_OR_RETURN(chat.messages, ReadObjects<ChatMessage>(messages, "messages", ReadMessage));
  ASSIGN_OR_RETURN(chat.tools, ReadObjects<std::string>(Member(body, "tools"), "tools", ReadTool));
  RETURN_IF_ERROR(ApplyToolChoice(Member(body, "tool_choice"), chat));
  RETURN_IF_ERROR(ReadTemplateOptions(body, chat));
  return chat;
}

StatusOr<CompletionPrompt> ReadOpenAiPrompt(const Json& body) {
  const Json* prompt = Member(body, "prompt");
  const bool is_batch = prompt != nullptr && prompt->is_array() && !prompt->empty() &&
                        (prompt->front().is_string() || prompt->front().is_array());
  if (is_batch && prompt->size() > 1) {
    return InvalidArgument("prompt is a batch of {}, which is not supported", prompt->size());
  }
  if (is_batch) prompt = &prompt->front();
  if (prompt != nullptr && prompt->is_string()) return prompt->get<std::string>();
  if (prompt == nullptr || !prompt->is_array()) {
    return BadMember("prompt", prompt, "a string or a list of token ids");
  }
  std::vector<TokenId> tokens;
  for (const Json& id : *prompt) {
    if (!id.is_number_unsigned() || id.get<uint64_t>() > std::numeric_limits<TokenId>::max()) {
      return BadMember(fmt::format("prompt[{}]", tokens.size()), &id, "a token id");
    }
    tokens.push_back(id.get<TokenId>());
  }
  return tokens;
}

}  // namespace reprise
