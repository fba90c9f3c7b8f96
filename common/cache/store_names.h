// The names in a KV store's folder, which docs/reference/kv-format.md defines.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

namespace reprise {

inline constexpr std::string_view kChunkFileExtension = ".kv";
inline constexpr std::string_view kChunkScratchName = "writing.tmp";
inline constexpr std::string_view kRecordsFileName = "records";
inline constexpr std::string_view kPurgesFileName = "purges";
// Every file but the chunks.
inline constexpr std::array<std::string_view, 5> kStoreFileNames = {
    kChunkScratchName, kRecordsFileName, "records.tmp", kPurgesFileName, "purges.tmp"};

// Begins the name of a folder whose content the store's worker takes in when it starts.
inline constexpr std::string_view kAdoptedStorePrefix = "adopted-";
// Begins the name of each store that `reprise serve` keeps inside --kv-dir.
inline constexpr std::string_view kWorkerStorePrefix = "worker-";

inline bool IsPartOfAStore(std::string_view name) {
  return name.ends_with(kChunkFileExtension) || name.starts_with(kAdoptedStorePrefix) ||
         std::ranges::count(kStoreFileNames, name) > 0;
}

}  // namespace reprise
