// Whole-file reads and writes. Errors name the path and the system's reason.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <string_view>

#include "common/base/status.h"

namespace reprise {

// NOT_FOUND if there is no such file.
StatusOr<std::string> ReadFile(const std::filesystem::path& path);

// Writes beside `path` and renames, so that a reader sees the old content or all of the new.
Status WriteFileAtomically(const std::filesystem::path& path, std::string_view content,
                           mode_t mode = 0666);

// Creates the folder if it is missing, open to its owner alone.
Status MakePrivateFolder(const std::filesystem::path& path);

// The error for a system call that has just failed: "cannot `action` `path`: reason".
Status FileError(std::string_view action, const std::filesystem::path& path);

}  // namespace reprise
