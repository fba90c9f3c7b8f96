// Left to itself, glibc keeps most of what a few large requests have used, for good.
#pragma once

#include <malloc.h>

namespace reprise {

// Large blocks go back to the system as they are freed. Call it before any thread is started.
inline void KeepNoLargeBlocks() {
  constexpr int kLargeBytes = 2 << 20;
  mallopt(M_MMAP_THRESHOLD, kLargeBytes);
  mallopt(M_TRIM_THRESHOLD, kLargeBytes);
}

// Gives back the free pages that lie between blocks in use.
inline void ReleaseFreePages() { malloc_trim(0); }

}  // namespace reprise
