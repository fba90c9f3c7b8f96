#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"

namespace reprise {

// The first eight bytes of a chunk's key. The index is only a hint, so a collision costs a worse
// placement and nothing more.
using IndexKey = uint64_t;

inline IndexKey ToIndexKey(const void* chunk_key) {
  IndexKey key = 0;
  std::memcpy(&key, chunk_key, sizeof(key));
  return key;
}

// As KeyInTable does to the whole key.
inline IndexKey IndexKeyInTable(IndexKey key, int table) {
  return key ^ static_cast<IndexKey>(table);
}

// From the fastest to the slowest, numbered as in worker.proto.
enum class IndexedTier { kDevice = 1, kHost = 2, kDisk = 3 };

// Which workers hold which chunks. Workers are small numbers, which the caller reuses. A worker
// holds a chunk while it stores it in some tier or a request in flight claims it. The index has no
// entries but those, so the workers' own capacities bound it. Not thread-safe.
class PrefixIndex {
 public:
  // Repeating either call changes nothing.
  void Store(int worker, IndexedTier tier, IndexKey key);
  void Drop(int worker, IndexedTier tier, IndexKey key);
  // Drops all that `worker` stores. Its claims stay.
  void DropAll(int worker);

  // Claims are counted: each is ended by one Unclaim.
  void Claim(int worker, std::span<const IndexKey> keys);
  void Unclaim(int worker, std::span<const IndexKey> keys);

  // Forgets what `worker` stores and claims.
  void Remove(int worker);

  // For each worker below `workers`, how many of `keys` it holds, from the first on. Workers drop a
  // chunk only after those that follow it; should one have a gap, its count may reach past the gap.
  std::vector<int> Match(std::span<const IndexKey> keys, int workers) const;

  // Likewise for one worker, counting only its claims and its tiers down to `slowest`.
  int MatchWithin(int worker, IndexedTier slowest, std::span<const IndexKey> keys) const;

  bool Holds(int worker, IndexKey key) const;

  // The chunks that `worker` stores in any tier, and that it stores or claims.
  int64_t Stored(int worker) const;
  int64_t Held(int worker) const;

 private:
  // Why a worker holds a chunk.
  struct Reasons {
    uint32_t tiers : 4 = 0;  // One bit each.
    uint32_t claims : 28 = 0;
  };
  struct Holdings {
    absl::flat_hash_map<IndexKey, Reasons> chunks;
    int64_t stored = 0;
  };
  // The holders among 32 neighbouring workers. A chunk that all of 1,000 workers hold has 32
  // groups.
  struct Group {
    uint32_t number;
    uint32_t members;
  };
  using Holders = absl::flat_hash_map<IndexKey, absl::InlinedVector<Group, 2>>;

  // Applies `change` to the reasons, and keeps both directions of the index in step.
  template <typename Change>
  void Update(int worker, IndexKey key, const Change& change);
  // Sets one word of `holders` for each group.
  void FindHolders(IndexKey key, std::span<uint32_t> holders) const;
  void AddHolder(int worker, IndexKey key);
  void RemoveHolder(int worker, IndexKey key);

  std::vector<Holdings> by_worker_;
  // In shards, so that growing never rehashes millions of entries at once.
  static constexpr size_t kShards = 64;
  std::array<Holders, kShards> by_chunk_;
};

}  // namespace reprise
