#include "common/chat/template_files.h"

#include <nlohmann/json.hpp>

#include "common/model/json_fields.h"

namespace reprise {
namespace {

// `templates` is a list of {"name", "template"}, or an object from names to templates.
std::optional<std::string> TemplateNamed(const Json& templates, std::string_view name) {
  if (templates.is_object()) return JsonFields(templates).String(name);
  for (const Json& entry : templates) {
    JsonFields fields(entry);
    if (fields.String("name") == name) return fields.String("template");
  }
  return std::nullopt;
}

}  // namespace

StatusOr<std::optional<TemplateSource>> FindChatTemplate(const ModelFiles& files) {
  if (const std::string* text = files.Find(kChatTemplateFile)) {
    return TemplateSource{kChatTemplateFile, *text};
  }
  for (const std::string_view file : {kTokenizerConfigFile, kChatTemplateJsonFile}) {
    ASSIGN_OR_RETURN(const Json settings, files.ParseObject(file));
    const Json* given = Member(settings, "chat_template");
    if (given == nullptr) continue;
    if (given->is_string()) return TemplateSource{file, given->get<std::string>()};
    std::optional<std::string> text = TemplateNamed(*given, "default");
    if (!text) {
      return InvalidArgument(
          "{}: chat_template is {}, and must be a template or hold one named \"default\"", file,
          Excerpt(given));
    }
    return TemplateSource{file, *std::move(text), TemplateNamed(*given, "tool_use")};
  }
  return std::nullopt;
}

StatusOr<NamedTokens> FindNamedTokens(const ModelFiles& files) {
  NamedTokens tokens;
  for (const std::string_view file : {kTokenizerConfigFile, kSpecialTokensFile}) {
    ASSIGN_OR_RETURN(const Json settings, files.ParseObject(file));
    for (const std::string_view name : {"bos_token", "eos_token", "unk_token", "sep_token",
                                        "pad_token", "cls_token", "mask_token"}) {
      const Json* given = Member(settings, name);
      if (given == nullptr) continue;
      const Json* text = given->is_object() ? Member(*given, "content") : given;
      if (text == nullptr || !text->is_string()) {
        return InvalidArgument("{}: {} is {}, and must be a token's text", file, name,
                               Excerpt(given));
      }
      tokens.try_emplace(name, text->get<std::string>());
    }
  }
  return tokens;
}

}  // namespace reprise
