// What every tier of the cache knows of a chunk.
#pragma once

#include <cstdint>
#include <cstring>
#include <functional>

#include "absl/hash/hash.h"
#include "absl/time/time.h"
#include "common/cache/chunk_key.h"
#include "common/cache/tenant_share.h"

namespace reprise {

struct ChunkLabel {
  ChunkKey key{};
  TenantTag tenant{};
  // Later than that of every chunk that follows it, so dropping the oldest leaves no orphans.
  absl::Time last_used;
  float weight = 1;  // Its tenant's, at that use. It is not stored.

  Owner owner() const { return {tenant, weight}; }
};

// Selects chunks to drop: a tenant's, or those that have expired.
using ChunkFilter = std::function<bool(const ChunkLabel&)>;

// Where a chunk may lie. The first kTiers are this worker's own.
enum class Tier { kDevice, kHost, kDisk, kPeer };
inline constexpr int kTiers = 3;
inline constexpr int kChunkSources = 4;

struct TierCounters {
  int64_t lost_evictions = 0;  // Chunks that left the device while every host slot was in use.
  int64_t read_errors = 0;     // Chunks on disk that were damaged, missing or unreadable.
  int64_t write_errors = 0;
  int64_t fetch_errors = 0;  // Chunks that a peer did not deliver whole.
};

// A chunk has entered a tier or left it.
struct CacheChange {
  ChunkKey key{};
  bool stored = false;
  Tier tier = Tier::kDevice;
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
