// Hashes of weight files, which are too large to read again at every start.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "common/base/status.h"
#include "common/base/unique_fd.h"

namespace reprise {

// Whether `text` has the form of such a hash, in lower-case hexadecimal.
bool IsSha256(std::string_view text);
bool IsGitId(std::string_view text);

// The SHA-256 of a file, in hexadecimal. Reads all of it.
StatusOr<std::string> HashFile(const std::filesystem::path& path);

// reprise/file-hashes in the user's cache folder, or empty if the user has none.
std::filesystem::path DefaultHashNotes();

// The SHA-256 of `file`, which was opened at `path`. A large file is read once, and its hash noted
// in the folder `notes` until its size, times or inode change. Only notes that no other user could
// have written are believed. Where `notes` is empty, is another user's or cannot be written, the
// file is read every time.
StatusOr<std::string> RecallOrHashFile(const UniqueFd& file, const std::filesystem::path& path,
                                       const std::filesystem::path& notes);

}  // namespace reprise
