#include "kernels/cpu/thread_scratch.h"

#include <array>
#include <vector>

namespace reprise::cpu {

void* ThreadScratch(size_t bytes) {
  struct alignas(64) Line {
    std::array<std::byte, 64> bytes;
  };
  thread_local std::vector<Line> lines;
  if (lines.size() * sizeof(Line) < bytes) {
    lines = std::vector<Line>();  // Frees the old block first.
    lines.resize(bytes / sizeof(Line) + 1);
  }
  return lines.data();
}

}  // namespace reprise::cpu
