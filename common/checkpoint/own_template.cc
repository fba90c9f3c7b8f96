#include "common/checkpoint/own_template.h"

#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "common/base/file.h"

namespace reprise {

StatusOr<ModelFiles> ReadWithChatTemplate(const std::filesystem::path& folder,
                                          const std::filesystem::path& chat_template) {
  ASSIGN_OR_RETURN(ModelFiles files, ModelFiles::Read(folder));
  if (chat_template.empty()) return files;
  StatusOr<std::string> text = ReadFile(chat_template);
  RETURN_IF_ERROR(WithContext(text.status(), "--chat-template"));

  // That file comes before any template in the model's settings.
  ModelFiles::Contents contents = files.contents();
  contents[std::string(kChatTemplateFile)] = *std::move(text);
  contents.erase(std::string(kDefaultTemplateFile));
  contents.erase(std::string(kToolTemplateFile));
  files = ModelFiles(std::move(contents));
  if (absl::StripAsciiWhitespace(*files.Find(kChatTemplateFile)).empty()) {
    return InvalidArgument("--chat-template: {} is empty", chat_template.string());
  }
  return files;
}

}  // namespace reprise
