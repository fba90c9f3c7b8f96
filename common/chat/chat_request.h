// A chat as both protocols deliver it: plain data, not yet checked. All strings are UTF-8.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace reprise {

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // The text of a JSON object. Empty means no arguments.

  bool operator==(const ToolCall&) const = default;
};

// Templates see no key at all for an empty name, reasoning, id or list.
struct ChatMessage {
  std::string role;                    // system, developer (as system), user, assistant or tool.
  std::optional<std::string> content;  // Only an assistant's message may lack it.
  std::string name;                    // Of the speaker, or of the tool that answers.
  std::string reasoning;               // Templates call it `reasoning_content`.
  std::vector<ToolCall> tool_calls;    // Made by an assistant.
  std::string tool_call_id;            // The call that a tool's message answers.

  bool operator==(const ChatMessage&) const = default;
};

struct ChatRequest {
  std::vector<ChatMessage> messages;
  // Each is the text of a JSON object: {"type": "function", "function": {"name": ...}}.
  std::vector<std::string> tools;
  // The text of a JSON object whose members become variables of the template. Empty means none.
  std::string template_arguments;
  // Whether the prompt ends by opening the assistant's turn.
  bool add_generation_prompt = true;
  // The prompt ends inside the last message. It needs `add_generation_prompt` to be false.
  bool continue_final_message = false;

  // These three bind the reply, as Chat in inference.proto says.
  std::string tool_choice;  // With "none", the template sees no tools.
  std::vector<std::string> allowed_tools;
  bool parallel_tool_calls = true;

  bool shows_tools() const { return !tools.empty() && tool_choice != "none"; }
  bool names_a_tool() const {
    return !tool_choice.empty() && tool_choice != "auto" && tool_choice != "none" &&
           tool_choice != "required";
  }

  bool operator==(const ChatRequest&) const = default;
};

}  // namespace reprise
