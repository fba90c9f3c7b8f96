// Whether a file is there. A look that fails is an error, and is never taken for an absent file.
#pragma once

#include <sys/stat.h>

#include <cerrno>
#include <filesystem>

#include "common/base/file.h"
#include "common/base/status.h"

namespace reprise {

enum class BrokenLink { kPresent, kAbsent };

inline StatusOr<bool> IsPresent(const std::filesystem::path& path,
                                BrokenLink broken_link = BrokenLink::kPresent) {
  struct stat about{};
  const auto look = broken_link == BrokenLink::kPresent ? lstat : stat;
  if (look(path.c_str(), &about) == 0) return true;
  if (errno == ENOENT || errno == ENOTDIR) return false;
  return FileError("look for", path);
}

}  // namespace reprise
