// Finds a model's chat template among its files.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "common/base/status.h"
#include "common/checkpoint/model_files.h"
#include "common/checkpoint/token_settings.h"

namespace reprise {

struct TemplateSource {
  std::string_view file;
  std::string text;
  std::optional<std::string> text_for_tools;  // The template named "tool_use", if there is one.
  std::string_view file_for_tools = file;
};

// Takes the first of additional_chat_templates/default.jinja, chat_template.jinja,
// tokenizer_config.json and chat_template.json that has a template. The last two may hold one, or
// several by name, of which one must be "default". additional_chat_templates/tool_use.jinja comes
// before any other template for tools.
StatusOr<std::optional<TemplateSource>> FindChatTemplate(const ModelFiles& files);

}  // namespace reprise
