// The device's KV pages, and the chunks cached in them. This is bookkeeping: a Runner has the
// bytes.
//
// A page is in one of three states:
//   free     no references and no chunk
//   pinned   referenced: by one sequence that writes it or, once it holds a chunk, by any number
//   cached   holds a chunk and has no references, so it may be evicted
//
// A page may be released while a step that uses it is in flight. Steps run in order, so its next
// owner cannot write it before that step is done.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/base/status.h"
#include "common/cache/eviction_order.h"
#include "worker/cache/pool/chunk.h"

namespace reprise {

// For lower tiers. They are called from within the pool, and must not change it.
struct PoolHooks {
  // The page is about to be handed out. Until it is written, it still has the chunk's bytes.
  std::function<void(int32_t page, const ChunkLabel& chunk)> on_evict;
  // A sequence has let go of the chunk. Called for each of its chunks in order.
  std::function<void(const ChunkLabel& chunk, bool memory_only)> on_use;
};

// On whose behalf a sequence holds pages, and what is to become of its chunks.
struct PageUser {
  Owner owner;
  ChunkUse use;
  bool memory_only = false;  // Its use is no reason to write a chunk to disk.
};

// Not thread-safe. Sequences use it through PageTable, WindowPages and StatePages.
class PagePool {
 public:
  PagePool(int pages, int chunk_tokens, std::string fingerprint);

  void SetHooks(PoolHooks hooks) { hooks_ = std::move(hooks); }
  // Uses from now on are labelled with this time.
  void SetTime(absl::Time now);

  int pages() const { return pages_.size(); }
  int chunk_tokens() const { return chunk_tokens_; }
  const std::string& fingerprint() const { return fingerprint_; }
  // How many times Allocate may be called.
  int available_pages() const { return free_.size() + eviction_.offered(); }
  int pinned_pages() const { return pages_.size() - available_pages(); }
  bool IsPinned(int32_t page) const { return pages_[page].references > 0; }

  int PinnedBy(TenantTag tenant) const { return eviction_.shares().InUse(tenant); }
  // A tenant's part of the pool, pinned and cached together.
  int ShareOf(const Owner& owner) const { return eviction_.shares().ShareOf(owner); }
  // The available pages that a tenant beyond its share should leave alone, since they cache chunks
  // within others' shares. It is at most half of the pool, so that a device is not left idle for
  // the sake of its cache.
  int ReservedPages() const;

  std::optional<int32_t> Find(const ChunkKey& key) const;
  bool HoldsChunk(int32_t page) const { return pages_[page].chunk.has_value(); }
  // These two are of a page that holds a chunk.
  int TableOf(int32_t page) const { return pages_[page].table; }
  const ChunkLabel& LabelOf(int32_t page) const { return *pages_[page].chunk; }

  // A page with one reference and no chunk. Evicts if none is free.
  int32_t Allocate(const Owner& owner);
  // Adds a reference to a page that holds a chunk of `owner`.
  void Pin(int32_t page, const Owner& owner);
  // The caller's page, which holds no chunk, has the canonical rows of `key`. Returns the page to
  // use from now on: if another holds that chunk, the caller's reference moves there.
  int32_t Publish(int32_t page, const ChunkKey& key, const Owner& owner, int table = 0);
  // Drops a reference to each page of a sequence.
  void Release(std::span<const int32_t> table, const PageUser& user);

  // Forgets the tenants' chunks, pinned or not, and returns how many there were.
  int Purge(const TenantSet& tenants);
  // Forgets the chunks that are not pinned and were last used before `cutoff`.
  void Expire(absl::Time cutoff);

  // The changes since the last call, in order.
  std::vector<CacheChange> TakeChanges() { return std::exchange(changes_, {}); }

  // INTERNAL unless the books balance, given every page table that exists, one after another.
  Status Audit(std::span<const int32_t> references) const;

 private:
  struct Page {
    int32_t references = 0;
    int32_t table = 0;  // Of its chunk.
    std::optional<ChunkLabel> chunk;
  };

  void Unpin(int32_t page);
  void Free(int32_t page);
  void DropChunk(int32_t page);
  void Forget(int32_t page);

  const int chunk_tokens_;
  const std::string fingerprint_;
  std::vector<Page> pages_;
  std::vector<int32_t> free_;
  EvictionOrder eviction_;
  absl::flat_hash_map<ChunkKey, int32_t, ChunkKeyPrefixHash> chunks_;
  std::vector<CacheChange> changes_;
  PoolHooks hooks_;
  absl::Time now_;
};

}  // namespace reprise
