#include "common/chat/template_habits.h"

#include <algorithm>
#include <string>
#include <utility>

#include "common/reply/reply_parser.h"
#include "common/reply/tool.h"

namespace reprise {
namespace {

constexpr std::string_view kQuestion = "Look it up.";
constexpr std::string_view kSampleTool = "look_up";
constexpr std::string_view kWord = "xyzzy";
constexpr std::string_view kSecondWord = "plugh";

// Its keys are in order, since some templates sort them.
std::string SampleArguments(std::string_view word) {
  return fmt::format(R"({{"count":2,"word":"{}"}})", word);
}

ChatRequest SampleQuestion() {
  return {.messages = {{.role = "user", .content = std::string(kQuestion)}},
          .tools = {R"({"type": "function", "function": {"name": "look_up", "description": "Looks.",
              "parameters": {"type": "object", "required": ["word"], "properties": {
                  "count": {"type": "integer", "description": "How many."},
                  "word": {"type": "string", "description": "A word."}}}}})"}};
}

// With a call and its result for each word.
ChatRequest SampleChat(IdStyle ids, const std::vector<std::string_view>& words) {
  ChatRequest chat = SampleQuestion();
  chat.messages.push_back({.role = "assistant"});
  for (int number = 0; number < std::ssize(words); ++number) {
    const std::string id = CallId(ids, kSampleTool, number, fmt::format("{}23456789", number + 1));
    chat.messages[1].tool_calls.push_back(
        {id, std::string(kSampleTool), SampleArguments(words[number])});
    chat.messages.push_back({.role = "tool", .content = "Found.", .tool_call_id = id});
  }
  return chat;
}

bool Has(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

std::string_view AfterQuestion(std::string_view text) {
  const size_t at = text.find(kQuestion);
  return at == std::string_view::npos ? "" : text.substr(at + kQuestion.size());
}

// The part of `history` from where the sample call begins, if it is in `format`. `prompt` asks for
// that turn.
std::string_view PrintedCall(const CallFormat& format, std::string_view history,
                             std::string_view prompt) {
  if (!format.trigger().empty() && !format.reasoning->has_headers()) {
    const size_t at = history.rfind(format.trigger(), history.find(kWord));
    return at == std::string_view::npos ? "" : history.substr(at);
  }
  const std::string_view opening = WithoutTrailingSpace(AfterQuestion(prompt));
  history = AfterQuestion(history);
  return history.starts_with(opening) ? history.substr(opening.size()) : "";
}

bool ReadsBack(const CallFormat& format, std::string_view printed) {
  std::string reasoning;
  const std::string answer =
      ReasoningSplitter({&format, format.reasoning}, ReplyStart::kFresh).Feed(printed, reasoning);
  AnswerParts parts;
  AnswerParser(format, *ReadTools(SampleQuestion().tools), {.is_calls_or_text = true})
      .Feed(answer, parts);
  // The parser does not insist on the end of a list, by which some formats differ.
  const std::string_view last_word = format.list_close.substr(format.list_close.rfind('\n') + 1);
  return !parts.calls.empty() && parts.calls[0].name == kSampleTool &&
         parts.calls[0].arguments == SampleArguments(kWord) && Has(printed, last_word);
}

class Sampler {
 public:
  Sampler(const jinja::Template& chat_template, const NamedTokens& tokens)
      : template_(chat_template), tokens_(tokens) {}

  // The first under which a call shows in the text.
  std::optional<CallConvention> FindConvention() const {
    const ChatRequest chat = SampleChat(IdStyle::kNineCharacters, {kWord});
    for (const bool arguments_are_text : {false, true}) {
      for (const bool absent_content_is_none : {false, true}) {
        const CallConvention convention = {absent_content_is_none, arguments_are_text};
        if (Has(Print(chat, convention), kWord)) return convention;
      }
    }
    return std::nullopt;
  }

  const CallFormat* FindPrintedFormat(CallConvention convention) const {
    const std::string prompt = Print(SampleQuestion(), convention);
    // A template that prints arguments as they are given prints a dict as Python does.
    for (const bool arguments_are_text : {convention.arguments_are_text, true}) {
      convention.arguments_are_text = arguments_are_text;
      const std::string usual = Print(SampleChat(IdStyle::kNineCharacters, {kWord}), convention);
      for (const CallFormat& format : CallFormats()) {
        if (!Has(usual, format.trigger()) && !format.reasoning->has_headers()) continue;
        // Such an id stands for the name.
        const std::string history = format.ids == IdStyle::kNumbered
                                        ? Print(SampleChat(format.ids, {kWord}), convention)
                                        : usual;
        if (ReadsBack(format, PrintedCall(format, history, prompt))) return &format;
      }
    }
    return nullptr;
  }

  const CallFormat* FindInstructedFormat(CallConvention convention) const {
    std::string prompt = Print(SampleQuestion(), convention);
    std::erase_if(prompt, IsWhiteSpace);
    const auto formats = CallFormats();
    const auto found = std::ranges::find_if(formats, [&](const CallFormat& format) {
      return !format.instruction.empty() && Has(prompt, format.instruction);
    });
    return found == formats.end() ? nullptr : &*found;
  }

  bool WantsToolsInSystemMessage() const {
    return !Has(Print(SampleQuestion(), {}), kSampleTool) &&
           Has(Print(SampleQuestion(), {.tools_in_system_message = true}), kSampleTool);
  }

  bool PrintsTwoCalls(const CallFormat& format, CallConvention convention) const {
    return Has(Print(SampleChat(format.ids, {kWord, kSecondWord}), convention), kSecondWord);
  }

 private:
  // Empty if the template rejects it.
  std::string Print(const ChatRequest& chat, CallConvention convention) const {
    const StatusOr<jinja::Dict> variables =
        MakeTemplateVariables(chat, tokens_, convention, kDefaultJsonDepth);
    REPRISE_CHECK(variables.ok());
    // Fixed limits, so that no flag can change how prompts are written.
    const StatusOr<jinja::Text> text =
        template_.Render(*variables, absl::CivilDay(), {.max_steps = 1'000'000});
    return text.ok() ? std::string(text->view()) : "";
  }

  const jinja::Template& template_;
  const NamedTokens& tokens_;
};

}  // namespace

TemplateHabits FindHabits(const jinja::Template& chat_template, std::string_view source,
                          const NamedTokens& tokens, const std::optional<ReplyFormat>& given) {
  const Sampler sampler(chat_template, tokens);
  const std::optional<CallConvention> printing = sampler.FindConvention();
  TemplateHabits habits = {.convention = printing.value_or(CallConvention()),
                           .reasoning = ReasoningFormatIn(source)};
  CallConvention& convention = habits.convention;
  convention.tools_in_system_message = !printing && sampler.WantsToolsInSystemMessage();
  const CallFormat* printed = printing ? sampler.FindPrintedFormat(*printing) : nullptr;
  const CallFormat* own = printed != nullptr ? printed : sampler.FindInstructedFormat(convention);
  habits.reply_format = given.value_or(ReplyFormat{own, habits.reasoning});

  // How a prompt is written follows from the template, as far as that has a say.
  convention.reasoning_is_thinking = habits.reasoning != nullptr && habits.reasoning->has_headers();
  convention.one_call_a_turn = printed != nullptr && !sampler.PrintsTwoCalls(*printed, *printing);
  const CallFormat* calls = own != nullptr ? own : habits.reply_format.calls;
  if (!printing && calls != nullptr && calls->arguments == ArgumentStyle::kJsonWithName) {
    convention.calls_in_content = calls;
  }
  return habits;
}

}  // namespace reprise
