#pragma once

#include <cstring>

#include "absl/hash/hash.h"
#include "common/cache/chunk_key.h"

namespace reprise {

// A chunk has entered the cache or left it.
struct CacheChange {
  ChunkKey key{};
  bool stored = false;
};

// A key is a digest already, so a table need hash only its first bytes. It compares them all.
struct ChunkKeyPrefixHash {
  size_t operator()(const ChunkKey& key) const {
    uint64_t prefix = 0;
    std::memcpy(&prefix, key.data(), sizeof prefix);
    return absl::Hash<uint64_t>()(prefix);
  }
};

}  // namespace reprise
