#include "common/chat/chat_template.h"

#include <utility>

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

}  // namespace

StatusOr<std::unique_ptr<ChatTemplate>> ChatTemplate::Load(const ModelFiles& files,
                                                           const ChatLimits& limits) {
  ASSIGN_OR_RETURN(const std::optional<TemplateSource> source, FindChatTemplate(files));
  if (!source) return nullptr;
  const auto& [file, text, text_for_tools, file_for_tools] = *source;
  ASSIGN_OR_RETURN(const jinja::Template plain, ParseNamed("chat", file, text));
  ASSIGN_OR_RETURN(
      const jinja::Template with_tools,
      text_for_tools ? ParseNamed("tool_use", file_for_tools, *text_for_tools) : plain);
  ASSIGN_OR_RETURN(NamedTokens tokens, FindNamedTokens(files));
  return std::make_unique<ChatTemplate>(plain, with_tools, std::move(tokens),
                                        ReplyFormatOf(text_for_tools.value_or(text)), limits);
}

ChatTemplate::ChatTemplate(jinja::Template plain, jinja::Template with_tools, NamedTokens tokens,
                           ReplyFormat reply_format, const ChatLimits& limits)
    : plain_(std::move(plain)),
      with_tools_(std::move(with_tools)),
      tokens_(std::move(tokens)),
      reply_format_(reply_format),
      limits_(limits),
      convention_(FindCallConvention()) {}

StatusOr<RenderedChat> ChatTemplate::Render(const ChatRequest& chat, absl::CivilDay date) const {
  ASSIGN_OR_RETURN(const jinja::Dict variables,
                   MakeTemplateVariables(chat, tokens_, convention_, limits_.max_json_depth));
  const jinja::Template& chosen = chat.tools.empty() ? plain_ : with_tools_;
  RenderedChat rendered;
  const StatusOr<jinja::Text> text =
      chosen.Render(variables, date, limits_.rendering, &rendered.has_read_date);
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

// Nothing in a model's files says what its template expects, so try each way on a sample chat
// until the call shows in the text.
CallConvention ChatTemplate::FindCallConvention() const {
  const ChatRequest sample = {
      .messages = {{.role = "user", .content = "Look it up."},
                   {.role = "assistant",
                    .tool_calls = {{"123456789", "look_up", R"({"word": "xyzzy"})"}}},
                   {.role = "tool", .content = "Found.", .tool_call_id = "123456789"}},
      .tools = {R"({"type": "function", "function": {"name": "look_up", "description": "Looks.",
          "parameters": {"type": "object", "required": ["word"],
                         "properties": {"word": {"type": "string", "description": "A word."}}}}})"}};
  for (const bool arguments_are_text : {false, true}) {
    for (const bool absent_content_is_none : {false, true}) {
      const CallConvention convention = {absent_content_is_none, arguments_are_text};
      const StatusOr<jinja::Dict> variables =
          MakeTemplateVariables(sample, tokens_, convention, kDefaultJsonDepth);
      REPRISE_CHECK(variables.ok());
      // Fixed limits, so that no flag can change how prompts are written.
      const StatusOr<jinja::Text> text =
          with_tools_.Render(*variables, absl::CivilDay(), {.max_steps = 1'000'000});
      if (text.ok() && text->view().find("xyzzy") != std::string_view::npos) return convention;
    }
  }
  return {};
}

}  // namespace reprise
