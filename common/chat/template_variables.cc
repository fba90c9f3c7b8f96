#include "common/chat/template_variables.h"

#include <algorithm>
#include <deque>
#include <limits>
#include <nlohmann/json.hpp>
#include <set>
#include <span>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "common/base/fault.h"
#include "common/base/json_digits.h"
#include "common/base/json_fields.h"
#include "common/chat/reasoning_effort.h"
#include "common/jinja/template.h"
#include "common/reply/answer_parser.h"
#include "common/reply/json_reader.h"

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

// The order in which to print the messages, if each call is to have a turn of its own.
struct Turn {
  size_t message;
  size_t first_call;
  size_t calls;
};

std::vector<Turn> TurnsOf(const std::vector<ChatMessage>& messages, bool one_call_a_turn) {
  std::vector<Turn> turns;
  const auto add_whole = [&](size_t i) { turns.push_back({i, 0, messages[i].tool_calls.size()}); };
  for (size_t next = 0; next < messages.size();) {
    const size_t index = next++;
    const std::vector<ToolCall>& calls = messages[index].tool_calls;
    if (!one_call_a_turn || calls.size() < 2) {
      add_whole(index);
      continue;
    }
    absl::flat_hash_map<std::string, std::deque<size_t>> results;
    std::set<size_t> unplaced;
    for (; next < messages.size() && messages[next].role == "tool"; ++next) {
      results[messages[next].tool_call_id].push_back(next);
      unplaced.insert(next);
    }
    for (size_t call = 0; call < calls.size(); ++call) {
      turns.push_back({index, call, 1});
      // Results that have no ids are taken in order.
      std::deque<size_t>& own = results[results.contains(calls[call].id) ? calls[call].id : ""];
      if (own.empty()) continue;
      add_whole(own.front());
      unplaced.erase(own.front());
      own.pop_front();
    }
    std::ranges::for_each(unplaced, add_whole);
  }
  return turns;
}

// A call that was cut short while it streamed must be fit to send back too.
std::optional<std::string> FinishedArguments(const ToolCall& call) {
  const std::string& text = call.arguments;
  if (text.size() < kBytesBeforeACallStreams || !text.starts_with('{')) return std::nullopt;
  return FinishedJson(text);
}

Text WithCalls(const Text& content, std::span<const ToolCall> calls, const CallFormat& format) {
  jinja::TextBuilder text;
  text.Append(content);
  if (!content.empty()) text.Append("\n");
  text.Append(format.list_open);
  for (const ToolCall& call : calls) {
    if (&call != calls.data()) text.Append(format.separator);
    text.Append(format.call_open);
    text.Append(fmt::format(R"({{"name": {}, "{}": {}}})", DumpJson(call.name),
                            format.arguments_key, call.arguments.empty() ? "{}" : call.arguments),
                Origin::kRequest);
    text.Append(format.call_close);
  }
  text.Append(format.list_close);
  return std::move(text).Build();
}

// `tools` have been checked.
Text FunctionsAsText(const std::vector<std::string>& tools) {
  Json functions = Json::array();
  for (const std::string& text : tools) {
    const Json tool = *ParseJsonKeepingDigits(text.empty() ? "{}" : text, KeepDigits::kWhereLost,
                                              std::numeric_limits<int>::max());
    const Json* function = Member(tool, "function");
    functions.push_back(function != nullptr ? *function : tool);
  }
  return Text::Copy(DumpJsonWithDigits(functions), Origin::kRequest);
}

// Errors start at the name of a field, so that the caller can put a path before them.
class ChatConverter {
 public:
  ChatConverter(CallConvention convention, int max_json_depth)
      : convention_(convention), max_json_depth_(max_json_depth) {}

  StatusOr<List> Messages(const ChatRequest& chat) {
    const std::vector<ChatMessage>& messages = chat.messages;
    if (messages.empty()) return BadField("messages", "is empty");
    List list;
    const bool adds_tools = convention_.tools_in_system_message && chat.shows_tools();
    if (adds_tools && StandardRole(messages[0].role) != "system") {
      Dict system;
      system.Set("role", Text::Borrow("system"));
      system.Set("content", Text());
      system.Set("tools", FunctionsAsText(chat.tools));
      list.Append(std::move(system));
    }
    for (const Turn& turn : TurnsOf(messages, convention_.one_call_a_turn)) {
      StatusOr<Dict> dict = Message(messages[turn.message], turn);
      if (!dict.ok()) {
        return WithinField(fmt::format("messages[{}]", turn.message), dict.status());
      }
      if (adds_tools && list.size() == 0) dict->Set("tools", FunctionsAsText(chat.tools));
      list.Append(*std::move(dict));
    }
    return list;
  }

  StatusOr<Value> Tools(const std::vector<std::string>& tools) {
    List list;
    for (const std::string& tool : tools) {
      ASSIGN_OR_RETURN(Value dict, Object(fmt::format("tools[{}]", list.size()), tool));
      list.Append(std::move(dict));
    }
    return Value(std::move(list));
  }

  StatusOr<Value> HideTools(const std::vector<std::string>& tools) {
    RETURN_IF_ERROR(Tools(tools).status());
    return Value(jinja::None{});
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
  StatusOr<Dict> Message(const ChatMessage& message, const Turn& turn) {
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
    const auto [content, reasoning] = turn.first_call == 0 ? WordsOf(message) : Words();
    const bool is_none = convention_.absent_content_is_none && turn.calls > 0 &&
                         (!message.content || turn.first_call > 0);
    dict.Set("content", is_none ? Value(jinja::None{}) : Value(content));
    SetUnlessEmpty(dict, "name", message.name);
    if (!reasoning.empty()) {
      dict.Set(convention_.reasoning_is_thinking ? "thinking" : "reasoning_content", reasoning);
    }
    SetUnlessEmpty(dict, "tool_call_id", message.tool_call_id);
    List calls;
    for (size_t i = turn.first_call; i < turn.first_call + turn.calls; ++i) {
      ASSIGN_OR_RETURN(Dict converted, Call(message.tool_calls[i], i));
      calls.Append(std::move(converted));
    }
    if (calls.size() > 0) dict.Set("tool_calls", std::move(calls));
    return dict;
  }

  using Words = std::pair<Text, Text>;  // A message's content and reasoning.

  Words WordsOf(const ChatMessage& message) const {
    const Text content = message.content ? FromRequest(*message.content) : Text();
    const Text reasoning = FromRequest(message.reasoning);
    if (message.tool_calls.empty()) return {content, reasoning};
    if (convention_.calls_in_content != nullptr) {
      return {WithCalls(content, message.tool_calls, *convention_.calls_in_content), reasoning};
    }
    if (convention_.reasoning_is_thinking && !content.empty() && !reasoning.empty()) {
      return {Text(), reasoning + Text::Borrow("\n\n") + content};
    }
    return {content, reasoning};
  }

  StatusOr<Dict> Call(const ToolCall& call, size_t index) {
    if (call.name.empty()) return BadField(fmt::format("tool_calls[{}]", index), "has no name");
    const std::string field = fmt::format("tool_calls[{}].arguments", index);
    StatusOr<Value> parsed = Object(field, call.arguments);
    if (const auto finished = parsed.ok() ? std::nullopt : FinishedArguments(call)) {
      parsed = Object(field, *finished);
    }
    ASSIGN_OR_RETURN(Value arguments, std::move(parsed));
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
  ASSIGN_OR_RETURN(Value tools, chat.shows_tools() ? converter.Tools(chat.tools)
                                                   : converter.HideTools(chat.tools));
  ASSIGN_OR_RETURN(List messages, converter.Messages(chat));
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
