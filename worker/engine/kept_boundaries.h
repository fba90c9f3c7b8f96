#pragma once

#include "common/cache/chunk_key.h"

namespace reprise {

// The boundaries along a sequence at which later ones can resume, where that takes more than the
// rows of the first page table. Each costs a window of pages, so they are few. The one at which the
// sequence stops is kept too. Positions count chunks.
struct KeptBoundaries {
  // Between two that are kept for no other reason, in windows.
  static constexpr int kInterval = 16;

  int prompt_end = 0;
  // Up to here the cache had the sequence's rows, but could not resume. So others have come this
  // way, as through a shared system prompt, and more will.
  int fork = 0;

  // The next turn often differs in the last few tokens of a prompt or a reply, and a repeated
  // prompt runs its last token again. So an end is kept together with the boundary before it.
  static int FirstChunkForEnd(const CacheGrid& grid, int end) {
    return grid.FirstWindowChunk(end - 1);
  }

  // Whether the chunk is in the window before one of them.
  bool Need(const CacheGrid& grid, int chunk) const {
    const int window = grid.window_chunks();
    return (chunk >= FirstChunkForEnd(grid, prompt_end) && chunk < prompt_end) ||
           (chunk >= grid.FirstWindowChunk(fork) && chunk < fork) ||
           (window > 0 && chunk / window % kInterval == kInterval - 1);
  }
};

}  // namespace reprise
