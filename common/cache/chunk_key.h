// The grid and the keys of the prefix cache, on which the scheduler and its workers must agree.
#pragma once

#include <algorithm>
#include <span>
#include <string_view>
#include <vector>

#include "common/base/sha256.h"
#include "common/base/token.h"

namespace reprise {

// Names one full chunk together with everything before it.
using ChunkKey = Sha256Digest;

// The parent of a prompt's first chunk. Requests share chunks only if all four values are equal.
ChunkKey RootKey(std::string_view fingerprint, int chunk_tokens, std::string_view tenant,
                 std::string_view cache_salt);

// The keys of the full chunks of `tokens`, which follow the chunk (or root) `parent`. Each is the
// SHA-256 of the key before it and its ids as little-endian 32-bit integers.
std::vector<ChunkKey> ChunkKeys(const ChunkKey& parent, std::span<const TokenId> tokens,
                                int chunk_tokens);

// The key of a chunk's page in a page table. Table 0 has the chunk's own.
inline ChunkKey KeyInTable(ChunkKey key, int table) {
  key[0] ^= table;
  return key;
}

// A sequence's first page table, table 0, covers all of it. Layers that read only the last `window`
// positions lie in `tables` further ones, from 1 on, which need not.
struct WindowTables {
  int tables = 0;
  int window = 0;

  friend bool operator==(WindowTables, WindowTables) = default;
};

// Boundary b lies before chunk b.
struct CacheGrid {
  int chunk_tokens = 64;
  int keep_min = 64;  // A shorter match counts as none.
  WindowTables windows;

  int tables() const { return 1 + windows.tables; }
  // How many chunks before a boundary the positions after it may read in the window tables.
  int window_chunks() const { return (windows.window + chunk_tokens - 2) / chunk_tokens; }
  int FirstWindowChunk(int boundary) const { return std::max(boundary - window_chunks(), 0); }

  // The last boundary up to `boundary` whose window is whole, by `holds(chunk, table)`.
  template <typename Holds>
  int LastResumable(int boundary, const Holds& holds) const {
    for (int chunk = boundary - 1; chunk >= FirstWindowChunk(boundary); --chunk) {
      for (int table = 1; table < tables() && boundary > chunk; ++table) {
        if (!holds(chunk, table)) boundary = chunk;
      }
    }
    return boundary;
  }

  // Where a prompt resumes when the rows of its first `canonical_match` tokens are cached. The
  // last token always runs, because its logits are needed.
  int ResumeOffset(int canonical_match, int prompt_tokens) const;
};

}  // namespace reprise
