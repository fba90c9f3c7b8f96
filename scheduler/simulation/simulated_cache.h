// A worker's tiers, less their content.
#pragma once

#include <cstdint>
#include <list>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/cache/eviction_order.h"
#include "scheduler/routing/prefix_index.h"

namespace reprise {

// It reports every change to the index at once.
class SimulatedCache {
 public:
  // In chunks.
  struct Capacity {
    int device = 0;
    int host = 0;
    int disk = 0;
  };
  // Runs of a prompt's chunks, one after another.
  struct Hits {
    int on_device = 0;
    int on_host = 0;
    int on_disk = 0;
  };

  // `index` outlives the cache.
  SimulatedCache(int worker, const Capacity& capacity, PrefixIndex& index);

  // Puts as many of the chunks on the device as fit, and returns where they were before.
  Hits Use(std::span<const IndexKey> keys, const ChunkUse& use);

 private:
  // It gives up the chunk that was put longest ago.
  class LowerTier {
   public:
    LowerTier(int worker, IndexedTier tier, size_t capacity, PrefixIndex& index)
        : worker_(worker), tier_(tier), capacity_(capacity), index_(index) {}

    bool Holds(IndexKey key) const { return places_.contains(key); }
    void Put(IndexKey key);
    void Drop(IndexKey key);

   private:
    const int worker_;
    const IndexedTier tier_;
    const size_t capacity_;
    PrefixIndex& index_;
    std::list<IndexKey> order_;
    absl::flat_hash_map<IndexKey, std::list<IndexKey>::iterator> places_;
  };

  int32_t Store(IndexKey key);

  const int worker_;
  const size_t capacity_;
  EvictionOrder order_;
  PrefixIndex& index_;
  LowerTier host_;              // Takes the device's victims.
  LowerTier disk_;              // Takes every chunk that is used.
  std::vector<IndexKey> keys_;  // By page.
  absl::flat_hash_map<IndexKey, int32_t> pages_;
};

}  // namespace reprise
