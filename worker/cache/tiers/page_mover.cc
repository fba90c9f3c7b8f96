#include "worker/cache/tiers/page_mover.h"

#include <algorithm>
#include <limits>
#include <set>
#include <tuple>

#include "common/base/ceil_div.h"

namespace reprise {
namespace {

int64_t ImageEnd(const PageRegion& region) {
  return region.image_offset + (region.rows - 1) * region.image_stride + region.row_bytes;
}

// Moves the drafter's regions to a section of their own.
ImageShape LayOutSections(std::vector<PageRegion>& regions) {
  int64_t model_end = 0;
  int64_t end = 0;
  for (const PageRegion& region : regions) {
    end = std::max(end, ImageEnd(region));
    if (!region.drafter) model_end = std::max(model_end, ImageEnd(region));
  }
  const ImageShape image = {AlignUp(model_end, PageMover::kImageAlignment),
                            AlignUp(end - model_end, PageMover::kImageAlignment)};
  for (PageRegion& region : regions) {
    if (!region.drafter) continue;
    REPRISE_CHECK(region.image_offset >= model_end);
    region.image_offset += image.model_bytes - model_end;
  }
  return image;
}

}  // namespace

StatusOr<PageMover> PageMover::Make(std::vector<PageRegion> regions) {
  PageMover mover;
  mover.image_ = LayOutSections(regions);
  std::set<std::tuple<int, int64_t, int64_t, int64_t, int>> saved;
  for (const PageRegion& region : regions) {
    if (mover.devices_.empty() || mover.devices_.back().backend != region.backend) {
      Device& device = mover.devices_.emplace_back(Device{.backend = region.backend});
      for (const CopyDirection direction : {CopyDirection::kToHost, CopyDirection::kToDevice}) {
        ASSIGN_OR_RETURN(device.queues[static_cast<int>(direction)],
                         region.backend->MakeCopyQueue(direction));
      }
    }
    auto& by_direction = mover.devices_.back().regions;
    by_direction[static_cast<int>(CopyDirection::kToDevice)].emplace(region.table, region);
    const std::tuple place(region.table, region.image_offset, region.image_stride, region.row_bytes,
                           region.rows);
    if (saved.insert(place).second) {
      by_direction[static_cast<int>(CopyDirection::kToHost)].emplace(region.table, region);
    }
    int64_t& model_end = mover.model_ends_[region.table];
    if (!region.drafter) model_end = std::max(model_end, ImageEnd(region));
    mover.remote_ |= region.remote;
  }
  return mover;
}

StatusOr<Buffer> PageMover::AllocateImages(int64_t count) const {
  return devices_.front().backend->AllocatePinned(count * image_bytes() + kImageAlignment);
}

Status PageMover::Start(CopyDirection direction, std::span<const PageCopy> batch) {
  for (Device& device : devices_) {
    std::vector<StridedCopy> copies;
    for (const PageCopy& copy : batch) {
      const auto [first, end] = device.regions[static_cast<int>(direction)].equal_range(copy.table);
      for (auto entry = first; entry != end; ++entry) {
        const PageRegion& region = entry->second;
        copies.push_back({.device = region.first_page + copy.page * region.stride(),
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

void PageMover::BlankUnused(int table, std::byte* image) const {
  std::fill(image + model_ends_.at(table),
            image + (table == 0 ? image_.model_bytes : image_.bytes()), std::byte{0});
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
