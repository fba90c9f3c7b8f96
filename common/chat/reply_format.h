#pragma once

#include <cstdint>
#include <string_view>

namespace reprise {

inline constexpr std::string_view kReasoningOpen = "<think>";
inline constexpr std::string_view kReasoningClose = "</think>";
inline constexpr std::string_view kCallOpen = "<tool_call>";
inline constexpr std::string_view kCallClose = "</tool_call>";
inline constexpr std::string_view kKeyOpen = "<arg_key>";
inline constexpr std::string_view kKeyClose = "</arg_key>";
inline constexpr std::string_view kValueOpen = "<arg_value>";
inline constexpr std::string_view kValueClose = "</arg_value>";

inline constexpr std::string_view kWhiteSpace = " \t\r\n";

inline std::string_view WithoutTrailingSpace(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kWhiteSpace) + 1);  // npos + 1 is 0.
}

enum class CallSyntax : uint8_t {
  kLlama,  // {"name": "f", "parameters": {...}} as the whole reply.
  kQwen,   // <tool_call>{"name": "f", "arguments": {...}}</tool_call>
  kGlm,    // <tool_call>f<arg_key>k</arg_key><arg_value>v</arg_value></tool_call>
};

// How a model marks the parts of its replies.
struct ReplyFormat {
  CallSyntax calls = CallSyntax::kQwen;
  bool has_reasoning = false;
};

// A model writes as its template does, so the marks are to be found in the template's source.
inline ReplyFormat ReplyFormatOf(std::string_view chat_template) {
  const auto has = [&](std::string_view mark) {
    return chat_template.find(mark) != std::string_view::npos;
  };
  ReplyFormat format{.has_reasoning = has(kReasoningOpen) || has(kReasoningClose)};
  if (has(kKeyOpen)) {
    format.calls = CallSyntax::kGlm;
  } else if (!has(kCallOpen) && (has("<|start_header_id|>") || has("\"parameters\""))) {
    format.calls = CallSyntax::kLlama;
  }
  return format;
}

}  // namespace reprise
