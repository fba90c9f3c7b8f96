#pragma once

#include <filesystem>

#include "common/base/status.h"

namespace reprise::cli {

// The folder that `reprise serve` gives one worker inside --kv-dir or --kv-dump.
std::filesystem::path FolderOfWorker(const std::filesystem::path& parent, int index);

// Gives the first `workers` workers every other store in `kv_dir`, to take in when they start:
// those of workers that an earlier run had, and that of a worker that ran there alone. Nothing is
// copied. Fails, before it moves any, if one is a link or on another file system than its new
// worker's folder, or if a worker of another service is using one of the former.
Status HandOverSpareStores(const std::filesystem::path& kv_dir, int workers);

}  // namespace reprise::cli
