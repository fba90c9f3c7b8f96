// Reading and replacing the files of --kv-dir. Every call blocks, and errors name the file.
#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <string>
#include <string_view>

#include "common/base/status.h"
#include "common/base/unique_fd.h"

namespace reprise {

// Whether a file may be believed. Checksums do not stop forgery, so in a folder to which every user
// may write, only this user's own files are.
bool IsTrusted(const struct stat& file, const struct stat& folder);

// NOT_FOUND if there is no such file, and PERMISSION_DENIED if it is not trusted.
StatusOr<std::string> ReadStoreFile(const std::filesystem::path& path);

// Afterwards the file has `content` or, after an error or a loss of power, what it had. Returns it,
// open at its end.
StatusOr<UniqueFd> ReplaceStoreFile(const std::filesystem::path& path, std::string_view content);

Status AppendToStoreFile(const UniqueFd& file, const std::filesystem::path& path,
                         std::string_view bytes);

// Makes the names in a folder outlast a loss of power.
Status SyncFolder(const std::filesystem::path& folder);

// An object that has no gaps, as it is stored.
template <typename Plain>
std::string_view StoredBytes(const Plain& object) {
  static_assert(std::has_unique_object_representations_v<Plain>);
  return {reinterpret_cast<const char*>(&object), sizeof object};
}

}  // namespace reprise
