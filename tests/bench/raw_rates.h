// What the bus and the disk can do with no engine in the way, in bytes a second.
#pragma once

#include <filesystem>

#include "kernels/contract/backend.h"
#include "worker/cache/tiers/page_mover.h"

namespace reprise {

struct CopyRates {
  double to_device = 0;
  double to_host = 0;
  double each_way = 0;  // While both directions are busy.
};

// In large plain copies.
StatusOr<CopyRates> MeasureBus(Backend& backend);
// In the copies that the tiers make, of up to `pages` pages. Their content stays as it is.
StatusOr<CopyRates> MeasurePageCopies(PageMover& mover, int pages);

// Writes out the folder's files, and takes them out of the page cache.
Status DropFromPageCache(const std::filesystem::path& folder);
// Reading the folder's files past the page cache, on so many threads.
StatusOr<double> MeasureDisk(const std::filesystem::path& folder, int threads);

}  // namespace reprise
