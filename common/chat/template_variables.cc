#include "common/chat/template_variables.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "common/base/fault.h"
#include "common/base/json_digits.h"
#include "common/base/json_fields.h"
#include "common/chat/reasoning_effort.h"
#include "common/jinja/template.h"

namespace reprise {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::Origin;
using jinja::Text;
using jinja::Value;

// Of a chat's tools, calls and template arguments together. As a variable, a value of two bytes
// takes a hundred, so the limit on a request's size would not bound its memory well.
constexpr size_t kMaxJsonValues = size_t{1} << 18;

size_t CountValues(const Json& json) {
  size_t count = 1;
  if (!json.is_structured()) return count;
  for (const Json& item : json) count += CountValues(item);
  return count;
}

Text FromRequest(std::string_view text) { return Text::Borrow(text, Origin::kRequest); }

void SetUnlessEmpty(Dict& dict, std::string_view key, std::string_view text) {
  if (!text.empty()) dict.Set(key, FromRequest(text));
}

std::optional<std::string_view> StandardRole(std::string_view role) {
  if (role == "developer") return "system";
  for (const std::string_view standard : {"user", "assistant", "system", "tool"}) {
    if (role == standard) return standard;
  }
  return std::nullopt;
}

// Errors start at the name of a field, so that the caller can put a path before them.
class ChatConverter {
 public:
  ChatConverter(CallConvention convention, int max_json_depth)
      : convention_(convention), max_json_depth_(max_json_depth) {}

  StatusOr<List> Messages(const std::vector<ChatMessage>& messages) {
    if (messages.empty()) return BadField("messages", "is empty");
    List list;
    for (const ChatMessage& message : messages) {
      StatusOr<Dict> dict = Message(message);
      if (!dict.ok()) {
        return WithinField(fmt::format("messages[{}]", list.size()), dict.status());
      }
      list.Append(*std::move(dict));
    }
    return list;
  }

  StatusOr<Value> Tools(const std::vector<std::string>& tools) {
    if (tools.empty()) return Value(jinja::None{});
    List list;
    for (const std::string& tool : tools) {
      ASSIGN_OR_RETURN(Value dict, Object(fmt::format("tools[{}]", list.size()), tool));
      list.Append(std::move(dict));
    }
    return Value(std::move(list));
  }

  // Empty text is the empty object.
  StatusOr<Value> Object(std::string_view field, std::string_view text) {
    const StatusOr<Json> json = ParseJsonKeepingDigits(
        text.empty() ? "{}" : text, KeepDigits::kWhereLost, max_json_depth_, kMaxJsonValues);
    if (!json.ok()) return WithField(WithContext(json.status(), field), field);
    json_values_ += CountValues(*json);
    if (json_values_ > kMaxJsonValues) {
      return InvalidArgument("{} brings the chat's JSON to more than {} values", field,
                             kMaxJsonValues);
    }
    if (!json->is_object()) {
      return BadField(field, "is {}, and must be a JSON object", Excerpt(&*json));
    }
    return jinja::FromJson(*json, Origin::kRequest);
  }

 private:
  StatusOr<Dict> Message(const ChatMessage& message) {
    const std::optional<std::string_view> role = StandardRole(message.role);
    if (!role) {
      const Json given = message.role;
      return BadField("role", "is {}, and must be system, developer, user, assistant or tool",
                      Excerpt(&given));
    }
    if (role != "assistant" && !message.content) return BadField("content", "is missing");
    if (role != "assistant" && !message.tool_calls.empty()) {
      return BadField("tool_calls", "is for an assistant's message, not a {}'s", *role);
    }
    Dict dict;
    dict.Set("role", Text::Borrow(*role));
    if (message.content) {
      dict.Set("content", FromRequest(*message.content));
    } else if (convention_.absent_content_is_none && !message.tool_calls.empty()) {
      dict.Set("content", jinja::None{});
    } else {
      dict.Set("content", Text());
    }
    SetUnlessEmpty(dict, "name", message.name);
    SetUnlessEmpty(dict, "reasoning_content", message.reasoning);
    SetUnlessEmpty(dict, "tool_call_id", message.tool_call_id);
    List calls;
    for (const ToolCall& call : message.tool_calls) {
      ASSIGN_OR_RETURN(Dict converted, Call(call, calls.size()));
      calls.Append(std::move(converted));
    }
    if (calls.size() > 0) dict.Set("tool_calls", std::move(calls));
    return dict;
  }

  StatusOr<Dict> Call(const ToolCall& call, int64_t index) {
    if (call.name.empty()) return BadField(fmt::format("tool_calls[{}]", index), "has no name");
    ASSIGN_OR_RETURN(Value arguments,
                     Object(fmt::format("tool_calls[{}].arguments", index), call.arguments));
    if (convention_.arguments_are_text) {
      arguments = call.arguments.empty() ? Text::Borrow("{}") : FromRequest(call.arguments);
    }
    Dict function;
    function.Set("name", FromRequest(call.name));
    function.Set("arguments", std::move(arguments));
    Dict dict;
    SetUnlessEmpty(dict, "id", call.id);
    dict.Set("type", Text::Borrow("function"));
    dict.Set("function", std::move(function));
    return dict;
  }

  const CallConvention convention_;
  const int max_json_depth_;
  size_t json_values_ = 0;
};

}  // namespace

StatusOr<Dict> MakeTemplateVariables(const ChatRequest& chat, const NamedTokens& tokens,
                                     CallConvention convention, int max_json_depth) {
  ChatConverter converter(convention, max_json_depth);
  ASSIGN_OR_RETURN(List messages, converter.Messages(chat.messages));
  ASSIGN_OR_RETURN(Value tools, converter.Tools(chat.tools));
  ASSIGN_OR_RETURN(const Value arguments,
                   converter.Object("template_arguments", chat.template_arguments));
  Dict variables;
  variables.Set("messages", std::move(messages));
  variables.Set("tools", std::move(tools));
  variables.Set("add_generation_prompt", chat.add_generation_prompt);
  for (const Dict::Entry& entry : variables) {
    if (arguments.dict().Find(entry.key) != nullptr) {
      return InvalidArgument("'{}' is a field of the chat, and cannot be a template argument",
                             entry.key.text().view());
    }
  }
  variables.Set("documents", jinja::None{});
  for (const auto& [name, text] : tokens) variables.Set(name, Text::Borrow(text));
  const Value* effort = arguments.dict().Find(kEffortVariable);
  if (effort != nullptr && *effort == Text::Borrow(kNoEffort)) {
    for (const std::string_view name : kThinkingSwitches) variables.Set(name, false);
  }
  for (const auto& [name, value] : arguments.dict()) variables.Set(name, value);
  return variables;
}

}  // namespace reprise
