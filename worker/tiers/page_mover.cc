#include "worker/tiers/page_mover.h"

#include <algorithm>
#include <limits>

namespace reprise {

StatusOr<PageMover> PageMover::Make(const Runner& runner) {
  ASSIGN_OR_RETURN(const std::vector<PageRegion> regions, runner.PageRegions());
  PageMover mover;
  int64_t end = 0;
  for (const PageRegion& region : regions) {
    if (mover.devices_.empty() || mover.devices_.back().backend != region.backend) {
      Device& device = mover.devices_.emplace_back(Device{.backend = region.backend});
      for (const CopyDirection direction : {CopyDirection::kToHost, CopyDirection::kToDevice}) {
        ASSIGN_OR_RETURN(device.queues[static_cast<int>(direction)],
                         region.backend->MakeCopyQueue(direction));
      }
    }
    mover.devices_.back().regions.push_back(region);
    end = std::max(
        end, region.image_offset + (region.rows - 1) * region.image_stride + region.row_bytes);
  }
  mover.image_bytes_ = (end + kImageAlignment - 1) / kImageAlignment * kImageAlignment;
  return mover;
}

StatusOr<Buffer> PageMover::AllocateImages(int64_t count) const {
  return devices_.front().backend->AllocatePinned(count * image_bytes_ + kImageAlignment);
}

Status PageMover::Start(CopyDirection direction, std::span<const PageCopy> batch) {
  for (Device& device : devices_) {
    std::vector<StridedCopy> copies;
    for (const PageCopy& copy : batch) {
      for (const PageRegion& region : device.regions) {
        copies.push_back({.device = region.first_page + copy.page * region.row_bytes,
                          .device_stride = region.device_stride,
                          .host = copy.image + region.image_offset,
                          .host_stride = region.image_stride,
                          .row_bytes = region.row_bytes,
                          .rows = region.rows});
      }
    }
    RETURN_IF_ERROR(device.queues[static_cast<int>(direction)]->Start(copies));
  }
  return OkStatus();
}

StatusOr<int64_t> PageMover::CountFinished(CopyDirection direction) {
  int64_t least = std::numeric_limits<int64_t>::max();
  for (Device& device : devices_) {
    ASSIGN_OR_RETURN(const int64_t finished,
                     device.queues[static_cast<int>(direction)]->CountFinished());
    least = std::min(least, finished);
  }
  return least;
}

}  // namespace reprise
