#pragma once

#include <filesystem>

#include "common/base/status.h"
#include "common/checkpoint/model_files.h"

namespace reprise {

// The files of the model in `folder`, as if the file `chat_template` were its chat_template.jinja
// and it had no additional templates. An empty path leaves the model's own.
StatusOr<ModelFiles> ReadWithChatTemplate(const std::filesystem::path& folder,
                                          const std::filesystem::path& chat_template);

}  // namespace reprise
