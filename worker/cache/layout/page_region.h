#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/contract/copy_queue.h"

namespace reprise {

// A part of each of a runner's pages in one table, and its place in the page's image: all of the
// page's bytes in one piece, in an order that does not depend on the ranks. Row r of page p is the
// `row_bytes` bytes at first_page + p * stride() + r * device_stride.
struct PageRegion {
  Copier* backend = nullptr;
  std::byte* first_page = nullptr;
  int64_t row_bytes = 0;
  int rows = 1;
  int table = 0;
  int64_t device_stride = 0;
  int64_t image_offset = 0;
  int64_t image_stride = 0;
  // It holds the drafter's state, which follows all else in the image. A runner with no drafter has
  // the same image without it.
  bool drafter = false;
  bool remote = false;      // It lies in another process, and copies cross a socket.
  int64_t page_stride = 0;  // 0 if the pages' first rows lie end to end.

  int64_t stride() const { return page_stride > 0 ? page_stride : row_bytes; }
};

}  // namespace reprise
