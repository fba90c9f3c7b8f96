#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/contract/copy_queue.h"

namespace reprise {

// A part of each of a runner's pages, and its place in the page's image: all of the page's bytes in
// one piece, in an order that does not depend on the ranks. Row r of page p is the `row_bytes`
// bytes at first_page + p * row_bytes + r * device_stride.
struct PageRegion {
  Copier* backend = nullptr;
  std::byte* first_page = nullptr;
  int64_t row_bytes = 0;
  int rows = 1;
  // The rows that the window tables use, together: table 1 up to `rows` of them, table 2 the next,
  // and so on. Their pages' other rows hold whatever an earlier owner left.
  int window_rows = 0;
  int64_t device_stride = 0;
  int64_t image_offset = 0;
  int64_t image_stride = 0;
  // It holds the drafter's state, which follows all else in the image. A runner with no drafter has
  // the same image without it.
  bool drafter = false;
  bool remote = false;  // It lies in another process, and copies cross a socket.
};

}  // namespace reprise
