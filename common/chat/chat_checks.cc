#include "common/chat/chat_checks.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "common/base/fault.h"
#include "common/base/json_digits.h"
#include "common/base/json_fields.h"
#include "common/chat/reasoning_effort.h"
#include "common/reply/cursor.h"

namespace reprise {
namespace {

// Rendering has held this text to its limits already.
StatusOr<Json> ParseAgain(std::string_view text) {
  return ParseJsonKeepingDigits(text.empty() ? "{}" : text, KeepDigits::kWhereLost,
                                std::numeric_limits<int>::max());
}

// A template may heed a variable in some chats only, so its source cannot tell whether it does.
// These checks render the chat again with the variable changed.
struct ChatChecker {
  Status CheckTools() const {
    if (!chat.shows_tools()) return OkStatus();
    ChatRequest without = chat;
    without.tools.clear();
    if (!HasSamePrompt(without)) return OkStatus();
    return BadField(
        "tools",
        "is set, but the model's chat template does not print tools, so the model would "
        "never see them. The service's --chat-template and --reply-format can give it another");
  }

  Status CheckToolCalls() const {
    const auto first = std::ranges::find_if(
        chat.messages, [](const ChatMessage& message) { return !message.tool_calls.empty(); });
    if (first == chat.messages.end()) return OkStatus();
    ChatRequest without = chat;
    for (ChatMessage& message : without.messages) message.tool_calls.clear();
    if (!HasSamePrompt(without)) return OkStatus();
    return BadField(fmt::format("messages[{}].tool_calls", first - chat.messages.begin()),
                    "is set, but the model's chat template does not print these calls, "
                    "so the model would never see them");
  }

  Status CheckArguments() const {
    ASSIGN_OR_RETURN(const Json arguments, ParseAgain(chat.template_arguments));
    // transformers acts on these itself, and no template would.
    for (const std::string_view name : {"chat_template", "continue_final_message"}) {
      if (const Json* value = Member(arguments, name); value != nullptr && *value != false) {
        return BadField(name, "is not supported as a template argument");
      }
    }
    const Json* effort = Member(arguments, kEffortVariable);
    if (effort == nullptr) return OkStatus();
    const std::string word = effort->is_string() ? effort->get<std::string>() : "";
    if (word == kNoEffort) return CheckThinkingIsOff(arguments);
    if (IsOpenAiEffort(word)) return OkStatus();
    Json without = arguments;
    without.erase(std::string(kEffortVariable));
    if (!HasSamePromptWith(without)) return OkStatus();
    return BadField(
        kEffortVariable,
        "is {}, which is none of OpenAI's values and makes no difference to the model's chat "
        "template",
        Excerpt(effort));
  }

  Status CheckThinkingIsOff(Json arguments) const {
    for (const std::string_view name : kThinkingSwitches) {
      if (const auto given = arguments.find(std::string(name));
          given != arguments.end() && *given != false) {
        return BadField(kEffortVariable, R"(is "{}", but the template argument {} is {})",
                        kNoEffort, name, Excerpt(&*given));
      }
      arguments[std::string(name)] = true;
    }
    const std::string_view end = WithoutTrailingSpace(prompt);
    const ReasoningFormat* marks = chat_template.habits().reasoning;
    if (marks == nullptr || end.ends_with(marks->close) ||
        (!end.ends_with(marks->open) && !HasSamePromptWith(arguments))) {
      return OkStatus();
    }
    return BadField(kEffortVariable,
                    R"(is "{}", but the model's chat template cannot turn thinking off)",
                    kNoEffort);
  }

  bool HasSamePromptWith(const Json& arguments) const {
    ChatRequest changed = chat;
    changed.template_arguments = DumpJsonWithDigits(arguments);
    return HasSamePrompt(changed);
  }

  bool HasSamePrompt(const ChatRequest& changed) const {
    const StatusOr<RenderedChat> rendered = chat_template.Render(changed, date);
    return rendered.ok() && rendered->text == prompt;
  }

  const ChatTemplate& chat_template;
  const ChatRequest& chat;
  absl::CivilDay date;
  std::string_view prompt;
};

}  // namespace

Status CheckChatIsHonoured(const ChatTemplate& chat_template, const ChatRequest& chat,
                           absl::CivilDay date, std::string_view prompt) {
  const ChatChecker checker{chat_template, chat, date, prompt};
  RETURN_IF_ERROR(checker.CheckTools());
  RETURN_IF_ERROR(checker.CheckToolCalls());
  return checker.CheckArguments();
}

}  // namespace reprise
