#pragma once

#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>

namespace reprise {

// An empty variable counts as unset.
inline std::optional<std::string> EnvironmentVariable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

// $XDG_CACHE_HOME or ~/.cache. Empty for a user with no home.
inline std::filesystem::path UserCacheFolder() {
  if (const auto cache = EnvironmentVariable("XDG_CACHE_HOME")) return *cache;
  if (const auto home = EnvironmentVariable("HOME")) return std::filesystem::path(*home) / ".cache";
  return {};
}

}  // namespace reprise
