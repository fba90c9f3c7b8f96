#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/base/task_queue.h"
#include "common/cache/shared_tier.h"
#include "common/cache/time_per_chunk.h"
#include "worker/cache/tiers/chunk_folder.h"
#include "worker/cache/tiers/error_count.h"
#include "worker/cache/tiers/host_tier.h"
#include "worker/cache/tiers/slot_transfers.h"

namespace reprise {

// The chunks of a folder, kept within a size by dropping the least recently used, as SharedTier
// allows. No call waits for the disk, and none fails: errors are counted, and only a file that is
// found damaged is removed for one. For one thread at a time.
class DiskTier {
 public:
  // `files` is the folder's listing. The references outlive the tier; `changes` is appended to.
  DiskTier(const ChunkFolder& folder, std::vector<ChunkFile> files, int64_t capacity_bytes,
           HostTier& host, std::vector<CacheChange>& changes);

  // Whether the chunk can be read now.
  bool Holds(const ChunkKey& key) const;
  // Notes a use. Returns whether the chunk is here or being written.
  bool Touch(const ChunkLabel& chunk);

  // Starts to write the chunk of a filled slot, unless it is here or would be the first to go.
  void Write(HostTier::Pin slot);
  // Starts to read a chunk that is here and not on the host. The slot will be filled or discarded.
  // Null if the host has no slot to spare.
  HostTier::Pin Read(const ChunkKey& key);
  // Takes in the reads and writes that have ended.
  void Collect();

  // Drops chunks of every kind, and returns how many. Their files go a little later.
  int Drop(const ChunkFilter& filter);
  // Call it after dropping the tenants' chunks. It calls `done`, on another thread, when their
  // files are gone for good, those that an earlier call left included, or with the error that keeps
  // one.
  void WhenRemoved(const TenantSet& tenants, std::function<void(Status)> done);

  // Forgets what it has found of the disk's speed and of its room.
  void Reassess();

  int reads_in_progress() const { return reads_.size(); }
  int writes_in_progress() const { return writes_.size(); }
  const TimePerChunk& read_time() const { return read_time_; }
  int64_t read_errors() const { return read_errors_.count(); }
  int64_t write_errors() const { return write_errors_.count(); }

 private:
  struct Entry {
    ChunkFile file;
    const HostTier::Slot* writing_from = nullptr;  // Null once it is written.
    bool replaces_on_full_disk = false;
  };
  using Transfer = SlotTransfers::Transfer;

  void Adopt(const ChunkFile& file);
  void Insert(const Entry& entry);
  // Leaves the file alone, and returns it.
  ChunkFile Forget(ChunkKey key);
  void RemoveFile(const ChunkFile& file);
  // Drops other kinds, and then chunks, until all fit. False if `newcomer` has had to go.
  bool MakeRoom(const std::optional<ChunkKey>& newcomer);
  int64_t free_bytes() const { return capacity_bytes_ - used_bytes_; }
  void SetCapacity(int64_t bytes);
  void EndRead(const Transfer& read, int concurrent);
  void EndWrite(const Transfer& write);

  const ChunkFolder& folder_;
  const int64_t file_bytes_;
  HostTier& host_;
  std::vector<CacheChange>& changes_;
  const int64_t allowed_bytes_;
  int64_t capacity_bytes_;  // Less than is allowed while the disk has been found full.
  int64_t used_bytes_ = 0;
  // Removing a chunk from the full disk made no room for another, so something else is filling it.
  bool removing_is_futile_ = false;
  absl::flat_hash_map<ChunkKey, Entry, ChunkKeyPrefixHash> entries_;
  SharedTier<std::pair<absl::Time, ChunkKey>> order_;
  std::deque<ChunkFile> other_kinds_;  // Oldest first.

  SlotTransfers reads_;
  SlotTransfers writes_;
  TimePerChunk read_time_;
  ErrorCount read_errors_{"a stored chunk was not read"};
  ErrorCount write_errors_{"a chunk was not stored"};
  ErrorCount removal_errors_{"a chunk's file was not removed"};  // Belongs to the writer's thread.
  TaskQueue readers_;
  TaskQueue writer_{1};  // One thread, so that changes to the folder happen in order.
};

}  // namespace reprise
