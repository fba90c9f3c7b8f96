#pragma once

#include <fmt/core.h>

#include <random>
#include <string>
#include <string_view>

namespace reprise::cli {

// A conversation id or a cache salt that no other run has used.
inline std::string UniqueName(std::string_view prefix) {
  std::random_device random;
  return fmt::format("{}-{:08x}{:08x}", prefix, random(), random());
}

}  // namespace reprise::cli
