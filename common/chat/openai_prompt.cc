#include "common/chat/openai_prompt.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "common/base/fault.h"
#include "common/base/json_digits.h"
#include "common/base/json_fields.h"
#include "common/chat/reasoning_effort.h"
#include "common/text/utf8.h"

namespace reprise {
namespace {

// The members of a body, in any dialect, whose numbers a template prints or a schema holds.
constexpr std::string_view kWithDigits[] = {
    "chat_template_kwargs", "messages",           "output_config", "output_format",
    "response_format",      "structured_outputs", "text",          "tools"};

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

using Names = std::initializer_list<std::string_view>;

// Refuses any member that is neither `read` nor `harmless`, unless it asks for nothing.
Status RefuseOthers(const Json& object, const std::string& path, Names read, Names harmless) {
  for (const auto& [name, value] : object.get_ref<const Json::object_t&>()) {
    if (std::ranges::count(read, name) + std::ranges::count(harmless, name) == 0 &&
        !AsksForNothing(value)) {
      return UnsupportedMember(path + ".", name);
    }
  }
  return OkStatus();
}

// Refuses members that would change the prompt if they were honoured.
Status RefuseMembers(const Json& body, Names names) {
  for (const std::string_view name : names) {
    const Json* value = Member(body, name);
    if (value != nullptr && !AsksForNothing(*value)) return UnsupportedMember("", name);
  }
  return OkStatus();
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
  RETURN_IF_ERROR(RefuseOthers(part, path, {"type", name},
                               {"annotations", "cache_control", "prompt_cache_breakpoint"}));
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
  return DumpJsonWithDigits(tool);
}

StatusOr<ToolCall> ReadToolCall(const Json& object, const std::string& path) {
  ASSIGN_OR_RETURN(const Json* function, FunctionOf(object, path));
  RETURN_IF_ERROR(RefuseOthers(object, path, {"id", "type", "function"}, {"index"}));
  RETURN_IF_ERROR(
      RefuseOthers(*function, path + ".function", {"name", "arguments"}, {"parsed_arguments"}));
  JsonFields fields(object, path + ".");
  ToolCall call{fields.String("id").value_or(""), function->at("name").get<std::string>()};
  RETURN_IF_ERROR(fields.status());
  if (const Json* arguments = Member(*function, "arguments")) {
    call.arguments =
        arguments->is_string() ? arguments->get<std::string>() : DumpJsonWithDigits(*arguments);
  }
  return call;
}

StatusOr<ChatMessage> ReadMessage(const Json& object, const std::string& path) {
  // The harmless ones are hints for a cache, and what SDKs add to a reply before they send it back.
  RETURN_IF_ERROR(
      RefuseOthers(object, path,
                   {"role", "content", "refusal", "name", "reasoning_content", "reasoning",
                    "tool_calls", "tool_call_id"},
                   {"annotations", "cache_control", "id", "parsed", "provider_specific_fields"}));
  if (Member(object, "role") == nullptr) return BadField(path + ".role", "is missing");
  JsonFields fields(object, path + ".");
  ChatMessage message;
  message.role = fields.String("role").value_or("");
  message.name = fields.String("name").value_or("");
  message.reasoning = fields.String("reasoning_content").value_or("");
  message.tool_call_id = fields.String("tool_call_id").value_or("");
  const std::string reasoning = fields.String("reasoning").value_or("");
  const std::string refusal = fields.String("refusal").value_or("");
  RETURN_IF_ERROR(fields.status());
  if (message.reasoning.empty()) message.reasoning = reasoning;
  if (!reasoning.empty() && reasoning != message.reasoning) {
    return BadField(path + ".reasoning", "is not the same as its reasoning_content");
  }
  if (const Json* content = Member(object, "content")) {
    ASSIGN_OR_RETURN(message.content, ReadContent(*content, path + ".content"));
  } else if (message.role != "assistant") {
    return BadField(path + ".content", "is missing");
  }
  // It is what the assistant said, just as a part of that type is.
  if (!refusal.empty()) message.content = message.content.value_or("") + refusal;
  ASSIGN_OR_RETURN(message.tool_calls, ReadObjects<ToolCall>(Member(object, "tool_calls"),
                                                             path + ".tool_calls", ReadToolCall));
  return message;
}

// Copies an option that may stand in the body, among the template's arguments, or in both.
Status AddToArguments(const Json& body, const std::string& name, Json& arguments) {
  const Json* value = Member(body, name);
  if (value == nullptr) return OkStatus();
  if (const Json* other = Member(arguments, name); other != nullptr && *other != *value) {
    return BadField(name, "is {}, but chat_template_kwargs.{} is {}", Excerpt(value), name,
                    Excerpt(other));
  }
  arguments[name] = *value;
  return OkStatus();
}

Status ReadTemplateOptions(const Json& body, ChatRequest& chat) {
  const Json* given = Member(body, "chat_template_kwargs");
  if (given != nullptr && !given->is_object()) {
    return BadMember("chat_template_kwargs", given, "an object");
  }
  const Json* effort = Member(body, kEffortVariable);
  if (effort != nullptr && !(effort->is_string() && IsOpenAiEffort(effort->get<std::string>()))) {
    return BadMember(kEffortVariable, effort,
                     fmt::format("one of {}", fmt::join(kOpenAiEfforts, ", ")));
  }
  Json arguments = given != nullptr ? *given : Json::object();
  RETURN_IF_ERROR(AddToArguments(body, std::string(kEffortVariable), arguments));
  // transformers' callers are used to finding these among the template's arguments.
  RETURN_IF_ERROR(AddToArguments(body, "add_generation_prompt", arguments));
  RETURN_IF_ERROR(AddToArguments(body, "continue_final_message", arguments));
  JsonFields fields(arguments);
  chat.continue_final_message = fields.Boolean("continue_final_message").value_or(false);
  chat.add_generation_prompt =
      fields.Boolean("add_generation_prompt").value_or(!chat.continue_final_message);
  arguments.erase("add_generation_prompt");
  arguments.erase("continue_final_message");
  if (!arguments.empty()) chat.template_arguments = DumpJsonWithDigits(arguments);
  return fields.status();
}

}  // namespace

StatusOr<Json> ParseOpenAiBody(std::string_view text, int max_depth, size_t max_values) {
  ASSIGN_OR_RETURN(Json body,
                   ParseJsonKeepingDigits(text, KeepDigits::kWhereLost, max_depth, max_values));
  if (!body.is_object()) return BadMember("the body", &body, "a JSON object");
  for (auto& [name, value] : body.get_ref<Json::object_t&>()) {
    if (std::ranges::count(kWithDigits, name) == 0) RoundNumerals(value);
  }
  return body;
}

bool AsksForNothing(const Json& value) {
  return value.empty() || value == false ||
         (value.is_string() && value.get_ref<const std::string&>().empty());
}

Status UnsupportedMember(std::string_view prefix, std::string_view name) {
  constexpr size_t kLongestName = 100;
  return BadField(std::string(prefix) + RepairUtf8(name.substr(0, kLongestName)),
                  "is not supported");
}

StatusOr<ChatRequest> ReadOpenAiChat(const Json& body) {
  const Json* messages = Member(body, "messages");
  if (messages == nullptr) return BadField("messages", "is missing");
  RETURN_IF_ERROR(
      RefuseMembers(body, {"functions", "function_call", "chat_template", "documents"}));
  ChatRequest chat;
  ASSIGN_OR_RETURN(chat.messages, ReadObjects<ChatMessage>(messages, "messages", ReadMessage));
  ASSIGN_OR_RETURN(chat.tools, ReadObjects<std::string>(Member(body, "tools"), "tools", ReadTool));
  if (const Json* choice = Member(body, "tool_choice"); choice != nullptr && *choice == "none") {
    chat.tools.clear();
  }
  RETURN_IF_ERROR(ReadTemplateOptions(body, chat));
  return chat;
}

StatusOr<CompletionPrompt> ReadOpenAiPrompt(const Json& body) {
  const Json* prompt = Member(body, "prompt");
  const bool is_batch = prompt != nullptr && prompt->is_array() && !prompt->empty() &&
                        (prompt->front().is_string() || prompt->front().is_array());
  if (is_batch && prompt->size() > 1) {
    return BadField("prompt", "is a batch of {}, which is not supported", prompt->size());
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
