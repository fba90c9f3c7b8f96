#pragma once

#include <array>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "worker/cache/layout/page_region.h"
#include "worker/cache/tiers/chunk_kind.h"

namespace reprise {

// A page of the device, and its image: all its bytes in one piece of host memory.
struct PageCopy {
  int32_t page = 0;
  std::byte* image = nullptr;
  int table = 0;
};

// Copies whole pages of a runner to and from images, on however many devices they lie. Its methods
// are those of CopyQueue.
class PageMover {
 public:
  // Images and their sections are aligned to this, as direct disk I/O requires.
  static constexpr int64_t kImageAlignment = 4096;

  // `regions` are all of a runner's, which outlives the mover.
  static StatusOr<PageMover> Make(std::vector<PageRegion> regions);

  const ImageShape& image() const { return image_; }
  int64_t image_bytes() const { return image_.bytes(); }
  // Whether part of each page lies in another process.
  bool remote() const { return remote_; }
  // Pinned room for `count` images, from the first aligned address on.
  StatusOr<Buffer> AllocateImages(int64_t count) const;

  Status Start(CopyDirection direction, std::span<const PageCopy> batch);
  StatusOr<int64_t> CountFinished(CopyDirection direction);
  // Zeroes what an image of a page in that table has no use for. It may be another tenant's.
  void BlankUnused(int table, std::byte* image) const;

 private:
  struct Device {
    Copier* backend = nullptr;
    // By direction and by table. What several ranks hold alike is loaded into each, and saved from
    // the first.
    std::array<std::multimap<int, PageRegion>, 2> regions;
    std::array<std::unique_ptr<CopyQueue>, 2> queues;
  };

  PageMover() = default;

  std::vector<Device> devices_;
  ImageShape image_;
  std::map<int, int64_t> model_ends_;  // By table: how much of the model's section it uses.
  bool remote_ = false;
};

}  // namespace reprise
