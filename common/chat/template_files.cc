#include "common/chat/template_files.h"

#include <nlohmann/json.hpp>

#include "common/base/json_fields.h"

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

StatusOr<std::optional<TemplateSource>> FindDefaultTemplate(const ModelFiles& files) {
  for (const std::string_view file : {kDefaultTemplateFile, kChatTemplateFile}) {
    if (const std::string* text = files.Find(file)) return TemplateSource{file, *text};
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

}  // namespace

StatusOr<std::optional<TemplateSource>> FindChatTemplate(const ModelFiles& files) {
  ASSIGN_OR_RETURN(std::optional<TemplateSource> source, FindDefaultTemplate(files));
  const std::string* for_tools = files.Find(kToolTemplateFile);
  if (for_tools == nullptr) return source;
  if (!source) {
    return InvalidArgument("the model has {}, and no {} for chats without tools", kToolTemplateFile,
                           kChatTemplateFile);
  }
  source->text_for_tools = *for_tools;
  source->file_for_tools = kToolTemplateFile;
  return source;
}

}  // namespace reprise
