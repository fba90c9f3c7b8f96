#pragma once

#include <algorithm>

#include "common/cache/chunk_key.h"

namespace reprise {

// The boundaries along a sequence at which later ones can resume, where that takes more than the
// rows of the first page table. Each costs a window of pages or a state, so they are few. The one
// at which the sequence stops is kept too. Positions count chunks.
struct KeptBoundaries {
  // Between two that are kept for no other reason: in windows, and in chunks for each page of a
  // state.
  static constexpr int kInterval = 16;
  static constexpr int kStateInterval = 4;
  // A template may end a prompt with so many tokens that the next turn lacks, as to open the
  // model's reasoning.
  static constexpr int kRewrittenTokens = 12;

  int prompt_tokens = 0;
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
    const int prompt_end = prompt_tokens / grid.chunk_tokens;
    return (chunk >= FirstChunkForEnd(grid, prompt_end) && chunk < prompt_end) ||
           (chunk >= grid.FirstWindowChunk(fork) && chunk < fork) ||
           (window > 0 && chunk / window % kInterval == kInterval - 1);
  }

  // Where the same prompt would resume.
  int LastOfPrompt(const CacheGrid& grid) const { return (prompt_tokens - 1) / grid.chunk_tokens; }

  // Two states share nothing, so the one before a prompt's last is kept only if it may be needed.
  bool KeepsState(const CacheGrid& grid, int boundary) const {
    return boundary == LastOfPrompt(grid) || boundary == fork ||
           boundary == std::max(prompt_tokens - kRewrittenTokens, 0) / grid.chunk_tokens ||
           boundary % (kStateInterval * grid.states.tables) == 0;
  }
};

}  // namespace reprise
