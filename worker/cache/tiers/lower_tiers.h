// The host and disk tiers below a page pool.
//
//   device --(on eviction)--> host      A page stays busy until its chunk has been copied out.
//   device or host --(as soon as a request lets go, unless it is to stay in memory)--> disk
//   host, disk or another worker --(at admission)--> the request's own pages
//
// Nothing here waits. A sequence that needs a busy page or a restored chunk sits out of steps while
// the others go on. Whatever cannot be kept or read back is computed again.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "worker/cache/pool/page_pool.h"
#include "worker/cache/tiers/copy_lane.h"
#include "worker/cache/tiers/disk_tier.h"
#include "worker/cache/tiers/restore.h"

namespace reprise {

struct TierOptions {
  int64_t host_bytes = 0;
  const ChunkFolder* folder = nullptr;  // Null: no disk tier. It outlives the tiers.
  int64_t disk_bytes = 0;
  // Without a host tier, the memory for chunks on their way to or from the disk and peers.
  int64_t staging_bytes = int64_t{256} << 20;
};

// For one thread at a time. It outlives its restores.
class LowerTiers {
 public:
  static StatusOr<std::unique_ptr<LowerTiers>> Make(PageMover mover, const TierOptions& options);

  // Starts taking the chunks of the mover's runner's pool, which may be destroyed first.
  void Attach(PagePool& pool);
  // `on_load` hears of each page into which a chunk has been restored.
  void WatchLoads(std::function<void(int32_t page)> on_load) { on_load_ = std::move(on_load); }

  // Whether a copy has yet to read or write the page. No step may write it until then.
  bool IsBusy(int32_t page) const { return copies_of_page_[page] > 0; }

  // The quickest of the host, the disk and the peer to have the chunk.
  std::optional<Tier> SourceOf(const ChunkKey& key, bool on_peer) const;
  // Where to get each of the leading `keys`, as far as that beats computing them. The first
  // `peer_chunks` of them are said to be on a peer.
  std::vector<Tier> FindSources(std::span<const ChunkKey> keys, int peer_chunks) const;
  // Call it before taking the pages, or their evicted chunks might displace those wanted.
  std::shared_ptr<Restore> BeginRestore(std::span<const ChunkKey> keys,
                                        std::span<const Tier> sources, const Owner& owner,
                                        PeerPrefix::Fetch fetch);
  // A step that was mostly prefill took this long.
  void NotePrefill(int rows, absl::Duration time);

  PeerExchange& peers() { return peers_; }

  // Starts and takes in copies, reads and writes. An error is the device's.
  Status Pump(absl::Time now);
  bool idle() const;

  // As in DiskTier, for both tiers. Without a disk, `done` is called at once.
  int Drop(const ChunkFilter& filter);
  void WhenRemoved(const TenantSet& tenants, std::function<void(Status)> done);

  std::vector<CacheChange> TakeChanges() { return std::exchange(changes_, {}); }
  TierCounters counters() const;

 private:
  LowerTiers(PageMover mover, Buffer memory, int64_t slots, bool keeps_on_host);

  void OnEvict(int32_t page, const ChunkLabel& chunk);
  void OnUse(const ChunkLabel& chunk, bool memory_only);
  bool Save(int32_t page, const ChunkLabel& chunk, bool duplicate);
  void Persist();
  // How many of the leading chunks, which lie in `sources`, are quicker to load than to compute.
  size_t CountWorthLoading(std::span<const Tier> sources) const;
  // Whether loading them all is quicker than computing `spared` chunks.
  bool AllAreWorthLoading(std::span<const Tier> sources, int spared) const;
  void GiveUpIfSlow(Restore& restore) const;
  void Reassess();
  void Advance(const std::shared_ptr<Restore>& restore, absl::Time now);
  StatusOr<HostTier::Pin> Stage(const ChunkKey& key);
  // False if the chunk is not to be had.
  bool Fetch(const Restore& restore, Restore::Chunk& chunk, absl::Time now);
  void Load(const std::shared_ptr<Restore>& restore, Restore::Chunk& chunk);

  Buffer memory_;
  PageMover mover_;
  const bool keeps_on_host_;  // Else the slots are only a way to the disk and to peers.
  std::vector<CacheChange> changes_;
  HostTier host_;
  std::optional<DiskTier> disk_;
  const int window_;  // The most slots for each of: reads, writes, fetches and exports.
  PeerExchange peers_;
  CopyLane saves_;
  CopyLane loads_;

  const PagePool* pool_ = nullptr;
  std::function<void(int32_t)> on_load_;
  std::vector<int> copies_of_page_;
  std::vector<std::weak_ptr<Restore>> restores_;
  std::deque<ChunkKey> unwritten_;  // Each before the chunks that follow it.
  absl::flat_hash_set<ChunkKey, ChunkKeyPrefixHash> is_unwritten_;
  std::vector<HostTier::Pin> awaiting_write_;
  TimePerChunk prefill_time_;
  absl::Time next_reassessment_;
  int64_t lost_evictions_ = 0;
};

}  // namespace reprise
