// Hashes of weight files, which are too large to read again at every start.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "common/base/status.h"

namespace reprise {

// Whether `text` has the form of such a hash, in lower-case hexadecimal.
bool IsSha256(std::string_view text);
bool IsGitId(std::string_view text);

// The SHA-256 of a file, in hexadecimal. Reads all of it.
StatusOr<std::string> HashFile(const std::filesystem::path& path);

// reprise/file-hashes in the user's cache folder, or empty if the user has none.
std::filesystem::path DefaultHashNotes();

// What HashFile would return. A blob of the hub's cache is named by its hash. Any other large file
// is read once, and its hash noted in the folder `notes` until its size, times or inode change.
// Where `notes` is empty or cannot be written, the file is read every time.
StatusOr<std::string> RecallOrHashFile(const std::filesystem::path& path,
                                       const std::filesystem::path& notes);

}  // namespace reprise
