#pragma once

#include <cstddef>
#include <cstdint>

namespace reprise::jinja {

// Bounds on one rendering. Together they bound its time, its stack and its memory.
struct Limits {
  // A step is one expression or statement, or 32 bytes read, written or allocated.
  int64_t max_steps = 20'000'000;
  // Of the output, and of every string made on the way to it.
  size_t max_output_bytes = size_t{128} << 20;
  // Of expressions, blocks and macro calls within each other.
  int max_depth = 1000;
};

}  // namespace reprise::jinja
