// The grid and the keys of the prefix cache, on which the scheduler and its workers must agree.
#pragma once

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

struct CacheGrid {
  int chunk_tokens = 64;
  int keep_min = 64;  // A shorter match counts as none.

  // Where a prompt resumes when the rows of its first `canonical_match` tokens are cached. The
  // last token always runs, because its logits are needed.
  int ResumeOffset(int canonical_match, int prompt_tokens) const;
};

}  // namespace reprise
