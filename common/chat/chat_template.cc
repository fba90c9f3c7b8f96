#include "common/chat/chat_template.h"

#include <algorithm>
#include <utility>

#include "common/base/fault.h"
#include "common/reply/cursor.h"
#include "common/text/utf8.h"

namespace reprise {
namespace {

StatusOr<jinja::Template> ParseNamed(std::string_view name, std::string_view file,
                                     std::string_view text) {
  const std::string context = fmt::format("the {} template in {}", name, file);
  if (const size_t valid = ValidUtf8Prefix(text); valid < text.size()) {
    return InvalidArgument("{}: byte {} is not UTF-8", context, valid);
  }
  StatusOr<jinja::Template> parsed = jinja::Template::Parse(text);
  RETURN_IF_ERROR(WithContext(parsed.status(), context));
  return parsed;
}

Status CheckCanContinue(const ChatRequest& chat) {
  constexpr std::string_view kField = "continue_final_message";
  if (chat.add_generation_prompt) return BadField(kField, "and add_generation_prompt are both set");
  if (chat.messages.empty()) return BadField("messages", "is empty");
  const ChatMessage& last = chat.messages.back();
  if (!last.tool_calls.empty()) return BadField(kField, "is set, but the last message has calls");
  return last.content ? OkStatus()
                      : BadField(kField, "is set, but the last message has no content");
}

}  // namespace

StatusOr<std::unique_ptr<ChatTemplate>> ChatTemplate::Load(const ModelFiles& files,
                                                           const ChatOptions& options) {
  ASSIGN_OR_RETURN(const std::optional<TemplateSource> source, FindChatTemplate(files));
  if (!source) return nullptr;
  const auto& [file, text, text_for_tools, file_for_tools] = *source;
  ASSIGN_OR_RETURN(const jinja::Template plain, ParseNamed("chat", file, text));
  ASSIGN_OR_RETURN(
      const jinja::Template with_tools,
      text_for_tools ? ParseNamed("tool_use", file_for_tools, *text_for_tools) : plain);
  ASSIGN_OR_RETURN(NamedTokens tokens, FindNamedTokens(files));
  const TemplateHabits habits =
      FindHabits(with_tools, text_for_tools.value_or(text), tokens, options.reply_format);
  return std::make_unique<ChatTemplate>(plain, with_tools, std::move(tokens), habits, options);
}

ChatTemplate::ChatTemplate(jinja::Template plain, jinja::Template with_tools, NamedTokens tokens,
                           const TemplateHabits& habits, const ChatOptions& options)
    : plain_(std::move(plain)),
      with_tools_(std::move(with_tools)),
      tokens_(std::move(tokens)),
      habits_(habits),
      options_(options) {}

// As transformers does, it has the template print a tag after the last message, and cuts there.
StatusOr<RenderedChat> ChatTemplate::Render(const ChatRequest& chat, absl::CivilDay date) const {
  if (!chat.continue_final_message) return RenderWhole(chat, date);
  RETURN_IF_ERROR(CheckCanContinue(chat));
  constexpr std::string_view kTag = "CONTINUE_FINAL_MESSAGE_TAG ";
  ChatRequest tagged = chat;
  tagged.messages.back().content->append(kTag);
  ASSIGN_OR_RETURN(RenderedChat rendered, RenderWhole(tagged, date));
  const std::string_view text = rendered.text;
  size_t end = text.rfind(WithoutTrailingSpace(kTag));
  if (end == std::string_view::npos) {
    return BadField("continue_final_message",
                    "is set, but the model's chat template does not print the last message");
  }
  // A template that trims the tag would have trimmed the message.
  if (!text.substr(end).starts_with(kTag)) end = WithoutTrailingSpace(text.substr(0, end)).size();
  rendered.text.resize(end);
  std::erase_if(rendered.from_request, [&](ByteRange range) { return range.begin >= end; });
  for (ByteRange& range : rendered.from_request) range.end = std::min(range.end, end);
  return rendered;
}

StatusOr<RenderedChat> ChatTemplate::RenderWhole(const ChatRequest& chat,
                                                 absl::CivilDay date) const {
  ASSIGN_OR_RETURN(
      const jinja::Dict variables,
      MakeTemplateVariables(chat, tokens_, habits_.convention, options_.max_json_depth));
  const jinja::Template& chosen = chat.shows_tools() ? with_tools_ : plain_;
  RenderedChat rendered;
  const StatusOr<jinja::Text> text =
      chosen.Render(variables, date, options_.rendering, &rendered.has_read_date);
  RETURN_IF_ERROR(WithContext(text.status(), "the chat template rejects these messages"));
  rendered.text.reserve(text->size());
  text->ForEachRun([&](std::string_view run, jinja::Origin origin) {
    const size_t begin = rendered.text.size();
    rendered.text += run;
    if (origin == jinja::Origin::kRequest) {
      rendered.from_request.push_back({begin, rendered.text.size()});
    }
  });
  return rendered;
}

}  // namespace reprise
