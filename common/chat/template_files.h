// Finds a model's chat template, and the special tokens that it may name, among the model's files.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/status.h"
#include "common/model/model_files.h"

namespace reprise {

struct TemplateSource {
  std::string_view file;
  std::string text;
  std::optional<std::string> text_for_tools;  // The template named "tool_use", if there is one.
};

// Takes the first of chat_template.jinja, tokenizer_config.json and chat_template.json that has a
// template. The last two may hold one, or several by name, of which one must be "default".
StatusOr<std::optional<TemplateSource>> FindChatTemplate(const ModelFiles& files);

// `bos_token` and its like, by name. A token that is null or absent is left out.
using NamedTokens = std::map<std::string_view, std::string>;
StatusOr<NamedTokens> FindNamedTokens(const ModelFiles& files);

}  // namespace reprise
