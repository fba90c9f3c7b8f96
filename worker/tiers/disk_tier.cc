#include "worker/tiers/disk_tier.h"

#include <algorithm>

namespace reprise {
namespace {

// Each also checks what it has read, and the disk must stay busy meanwhile.
constexpr int kReaders = 8;
// Beyond this the disk is far behind, and the times of files may as well be stale.
constexpr size_t kMaxBacklogForTouches = 1 << 16;

}  // namespace

DiskTier::DiskTier(const ChunkFolder& folder, std::vector<ChunkFile> files, int64_t capacity_bytes,
                   HostTier& host, std::vector<CacheChange>& changes)
    : folder_(folder),
      file_bytes_(folder.FileOf({}).bytes),
      host_(host),
      changes_(changes),
      free_bytes_(capacity_bytes),
      readers_(kReaders) {
  std::ranges::sort(files, {}, [](const ChunkFile& file) { return file.chunk.last_used; });
  entries_.reserve(files.size());
  for (const ChunkFile& file : files) Adopt(file);
  MakeRoom(0, absl::InfiniteFuture());
}

void DiskTier::Adopt(const ChunkFile& file) {
  if (!folder_.CanUse(file)) {
    other_kinds_.push_back(file);
    free_bytes_ -= file.bytes;
    return;
  }
  const bool has_more_state = file.drafter != folder_.FileOf({}).drafter;
  if (has_more_state ? file.bytes < file_bytes_ : file.bytes != file_bytes_) {
    read_errors_.Note(DataLoss("its file has {} bytes of {}", file.bytes, file_bytes_));
    RemoveFile(file);
    return;
  }
  // Workers with and without a drafter may each have stored the chunk. The later file stays.
  if (entries_.contains(file.chunk.key)) RemoveFile(Forget(file.chunk.key));
  Insert({.file = file});
  changes_.push_back({.key = file.chunk.key, .stored = true, .tier = Tier::kDisk});
}

bool DiskTier::Holds(const ChunkKey& key) const {
  const auto found = entries_.find(key);
  return found != entries_.end() && found->second.writing_from == nullptr;
}

void DiskTier::Insert(const Entry& entry) {
  const ChunkLabel& chunk = entry.file.chunk;
  entries_.emplace(chunk.key, entry);
  oldest_first_.emplace_hint(oldest_first_.end(), chunk.last_used, chunk.key);
  free_bytes_ -= entry.file.bytes;
}

ChunkFile DiskTier::Forget(ChunkKey key) {
  const Entry entry = entries_.extract(key).mapped();
  oldest_first_.erase({entry.file.chunk.last_used, key});
  free_bytes_ += entry.file.bytes;
  if (entry.writing_from == nullptr) {
    changes_.push_back({.key = key, .stored = false, .tier = Tier::kDisk});
  }
  return entry.file;
}

void DiskTier::RemoveFile(const ChunkFile& file) {
  writer_.Post([this, file] { removal_errors_.Note(folder_.Remove(file)); });
}

bool DiskTier::MakeRoom(int64_t bytes, absl::Time time) {
  for (; free_bytes_ < bytes && !other_kinds_.empty(); other_kinds_.pop_front()) {
    free_bytes_ += other_kinds_.front().bytes;
    RemoveFile(other_kinds_.front());
  }
  while (free_bytes_ < bytes && !oldest_first_.empty() && oldest_first_.begin()->first < time) {
    RemoveFile(Forget(oldest_first_.begin()->second));
  }
  return free_bytes_ >= bytes;
}

bool DiskTier::Touch(const ChunkLabel& chunk) {
  const auto found = entries_.find(chunk.key);
  if (found == entries_.end()) return false;
  ChunkFile& file = found->second.file;
  oldest_first_.erase({std::exchange(file.chunk.last_used, chunk.last_used), chunk.key});
  oldest_first_.emplace(chunk.last_used, chunk.key);
  if (writer_.backlog() < kMaxBacklogForTouches) {
    writer_.Post([this, file] { folder_.Touch(file).IgnoreError(); });
  }
  return true;
}

void DiskTier::Write(HostTier::Pin slot) {
  const ChunkLabel& chunk = *slot->chunk;
  if (entries_.contains(chunk.key) || !MakeRoom(file_bytes_, chunk.last_used)) return;
  Insert({.file = folder_.FileOf(chunk), .writing_from = slot.get()});
  writer_.Post([this, &write = writes_.Begin(std::move(slot))] {
    write.End(folder_.Write(write.chunk, write.image));
  });
}

HostTier::Pin DiskTier::Read(const ChunkKey& key) {
  const ChunkFile& file = entries_.at(key).file;
  HostTier::Pin slot = host_.Claim(file.chunk, /*duplicate=*/true);
  if (slot == nullptr) return nullptr;
  readers_.Post([this, file, &read = reads_.Begin(std::move(slot))] {
    read.End(folder_.Read(file, read.image));
  });
  return host_.Find(key);
}

void DiskTier::Collect() {
  const int concurrent = reads_.size();
  reads_.Collect([&](const Transfer& read) { EndRead(read, concurrent); });
  writes_.Collect([&](const Transfer& write) { EndWrite(write); });
}

void DiskTier::EndRead(const Transfer& read, int concurrent) {
  if (read.status.ok()) {
    read.slot->filled = true;
    read_time_.Note(read.time / concurrent);
    return;
  }
  host_.Discard(*read.slot);
  if (!Holds(read.chunk.key)) return;  // It was dropped meanwhile, which is no fault of the disk.
  RemoveFile(Forget(read.chunk.key));
  read_errors_.Note(read.status);
}

void DiskTier::EndWrite(const Transfer& write) {
  const auto found = entries_.find(write.chunk.key);
  if (found == entries_.end() || found->second.writing_from != write.slot.get()) return;
  if (write.status.ok()) {
    found->second.writing_from = nullptr;
    changes_.push_back({.key = write.chunk.key, .stored = true, .tier = Tier::kDisk});
    return;
  }
  Forget(write.chunk.key);
  write_errors_.Note(write.status);
  // Or a disk that is smaller than the capacity would keep its first chunks for ever.
  if (absl::IsResourceExhausted(write.status)) withheld_bytes_ += std::exchange(free_bytes_, 0);
}

int DiskTier::Drop(const ChunkFilter& filter) {
  std::vector<ChunkKey> keys;
  for (const auto& [key, entry] : entries_) {
    if (filter(entry.file.chunk)) keys.push_back(key);
  }
  for (const ChunkKey& key : keys) RemoveFile(Forget(key));
  return keys.size() + std::erase_if(other_kinds_, [&](const ChunkFile& file) {
           if (!filter(file.chunk)) return false;
           free_bytes_ += file.bytes;
           RemoveFile(file);
           return true;
         });
}

void DiskTier::WhenRemoved(TenantTag tenant, std::function<void(Status)> done) {
  writer_.Post([this, tenant, done = std::move(done)] { done(folder_.RemoveTenant(tenant)); });
}

void DiskTier::Reassess() {
  read_time_.Forget();
  free_bytes_ += std::exchange(withheld_bytes_, 0);
}

}  // namespace reprise
