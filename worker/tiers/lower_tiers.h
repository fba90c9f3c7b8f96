// The host and disk tiers below a page pool.
//
//   device --(on eviction)--> host      A page stays busy until its chunk has been copied out.
//   device or host --(as soon as a request lets go, at the disk's own pace)--> disk
//   host or disk --(at admission)--> the request's own pages
//
// Nothing here waits. A sequence that needs a busy page or a restored chunk sits out of steps while
// the others go on. Whatever cannot be kept or read back is computed again.
#pragma once

#include <array>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "worker/kv/page_pool.h"
#include "worker/tiers/copy_lane.h"
#include "worker/tiers/disk_tier.h"

namespace reprise {

struct TierOptions {
  int64_t host_bytes = 0;
  const ChunkFolder* folder = nullptr;  // Null: no disk tier. It outlives the tiers.
  int64_t disk_bytes = 0;
  // The least host memory with a disk tier, whose reads and writes pass through it.
  int64_t staging_bytes = int64_t{256} << 20;
};

// Consecutive chunks on their way into a sequence's pages. Dropping it calls off the rest.
class Restore {
 public:
  // Call it once, before the next Pump, with at least a page for each chunk.
  void SetPages(std::span<const int32_t> pages);

  bool done() const { return done_; }
  // Once it is done: how many of the leading chunks arrived, from any tier or from one.
  int restored() const { return chunks_.size(); }
  int RestoredFrom(Tier tier) const;

 private:
  friend class LowerTiers;
  struct Chunk {
    ChunkKey key;
    HostTier::Pin slot;
    Tier source = Tier::kHost;
    int32_t page = 0;
    bool copying = false;
  };

  std::vector<Chunk> chunks_;  // Cut short at the first that is lost.
  int copies_in_progress_ = 0;
  absl::Time last_progress_;
  bool done_ = false;
};

// For one thread at a time. It outlives its restores.
class LowerTiers {
 public:
  static StatusOr<std::unique_ptr<LowerTiers>> Make(PageMover mover, const TierOptions& options);

  // Starts taking the chunks of the mover's runner's pool, which may be destroyed first.
  void Attach(PagePool& pool);

  // Whether a copy has yet to read or write the page. No step may write it until then.
  bool IsBusy(int32_t page) const { return copies_of_page_[page] > 0; }

  // How many of the leading `keys` are here, and no slower to load than to compute.
  int CountRestorable(std::span<const ChunkKey> keys) const;
  // Call it before taking the pages, or their evicted chunks might displace those wanted.
  std::shared_ptr<Restore> BeginRestore(std::span<const ChunkKey> keys);
  // A step that was mostly prefill took this long.
  void NotePrefill(int rows, absl::Duration time);

  // Starts and takes in copies, reads and writes. An error is the device's.
  Status Pump(absl::Time now);
  bool idle() const;

  // As in DiskTier, for both tiers. Without a disk, `done` is called at once.
  int Drop(const ChunkFilter& filter);
  void WhenRemoved(std::function<void(Status)> done);

  std::vector<CacheChange> TakeChanges() { return std::exchange(changes_, {}); }
  TierCounters counters() const;

 private:
  LowerTiers(PageMover mover, Buffer memory, int64_t slots, bool keeps_on_host);

  void OnEvict(int32_t page, const ChunkLabel& chunk);
  void OnUse(const ChunkLabel& chunk);
  bool Save(int32_t page, const ChunkLabel& chunk, bool duplicate);
  void Persist();
  void Advance(const std::shared_ptr<Restore>& restore, absl::Time now);
  // False if the chunk is in neither tier.
  bool Fetch(Restore::Chunk& chunk);
  void Load(const std::shared_ptr<Restore>& restore, Restore::Chunk& chunk);

  Buffer memory_;
  PageMover mover_;
  const bool keeps_on_host_;  // Else the slots are only a way to the disk.
  std::vector<CacheChange> changes_;
  HostTier host_;
  std::optional<DiskTier> disk_;
  const int disk_window_;  // The most reads in progress, and the most writes.
  CopyLane saves_;
  CopyLane loads_;

  const PagePool* pool_ = nullptr;
  std::vector<int> copies_of_page_;
  std::vector<std::weak_ptr<Restore>> restores_;
  std::deque<ChunkKey> unwritten_;  // Each before the chunks that follow it.
  absl::flat_hash_set<ChunkKey, ChunkKeyPrefixHash> is_unwritten_;
  std::vector<HostTier::Pin> awaiting_write_;
  absl::Duration prefill_time_per_row_ = absl::InfiniteDuration();
  int64_t lost_evictions_ = 0;
};

}  // namespace reprise
