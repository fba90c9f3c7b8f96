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
  key[0] ^= table & 0xFF;
  key[1] ^= table >> 8;
  return key;
}

// A sequence's first page table, table 0, covers all of it. Layers that read only the last `window`
// positions lie in `tables` further ones, from 1 on, which need not.
struct WindowTables {
  int tables = 0;
  int window = 0;

  friend bool operator==(WindowTables, WindowTables) = default;
};

// The state of recurrent layers at a boundary is a page of the chunk before it in each of `tables`
// further tables, which follow the window tables.
struct StateTables {
  int tables = 0;
  int recent_pages = 0;  // What a running sequence needs beside a state. They are never cached.

  int running_pages() const { return tables + recent_pages; }

  friend bool operator==(StateTables, StateTables) = default;
};

// Boundary b lies before chunk b.
struct CacheGrid {
  int chunk_tokens = 64;
  int keep_min = 64;  // A shorter match counts as none.
  WindowTables windows;
  StateTables states;

  // Those that hold rows.
  int tables() const { return 1 + windows.tables; }
  bool resumes_from_rows_alone() const { return windows.tables == 0 && states.tables == 0; }
  // How many chunks before a boundary the positions after it may read in the window tables.
  int window_chunks() const { return (windows.window + chunk_tokens - 2) / chunk_tokens; }
  int FirstWindowChunk(int boundary) const { return std::max(boundary - window_chunks(), 0); }

  // Calls `visit(chunk, table)` for each page that resuming at `boundary` takes beyond the first
  // table's: the window's by chunk and then by table, and then the state's.
  template <typename Visit>
  void ForEachPageToResume(int boundary, const Visit& visit) const {
    for (int chunk = FirstWindowChunk(boundary); chunk < boundary; ++chunk) {
      for (int table = 1; table < tables(); ++table) visit(chunk, table);
    }
    for (int i = 0; boundary > 0 && i < states.tables; ++i) visit(boundary - 1, tables() + i);
  }
  // Whether that page is one of them.
  bool TakesToResume(int boundary, int chunk, int table) const {
    return chunk < boundary &&
           chunk >= (table < tables() ? FirstWindowChunk(boundary) : boundary - 1);
  }

  // The last boundary up to `boundary` that has them all, by `holds(chunk, table)`.
  template <typename Holds>
  int LastResumable(int boundary, const Holds& holds) const {
    for (int chunk = boundary - 1; chunk >= 0; --chunk) {
      if (chunk < std::min(FirstWindowChunk(boundary), boundary - 1)) break;
      for (int table = 1; table < tables() + states.tables; ++table) {
        if (!TakesToResume(boundary, chunk, table) || holds(chunk, table)) continue;
        boundary = chunk;
        break;
      }
    }
    return boundary;
  }

  // Where a prompt resumes when the rows of its first `canonical_match` tokens are cached. The
  // last token always runs, because its logits are needed.
  int ResumeOffset(int canonical_match, int prompt_tokens) const;
};

}  // namespace reprise
