#include "worker/cache/tiers/disk_tier.h"

#include <algorithm>

#include "absl/time/clock.h"

namespace reprise {
namespace {

// Each also checks what it has read, and the disk must stay busy meanwhile.
constexpr int kReaders = 8;
// Beyond this the disk is far behind, and the times of files may as well be stale.
constexpr size_t kMaxBacklogForTouches = 1 << 16;
// After this long without a request, a tenant's share is anyone's.
constexpr absl::Duration kDiskShareLifetime = absl::Hours(24);

}  // namespace

DiskTier::DiskTier(const ChunkFolder& folder, std::vector<ChunkFile> files, int64_t capacity_bytes,
                   HostTier& host, std::vector<CacheChange>& changes)
    : folder_(folder),
      file_bytes_(folder.FileOf({}).bytes),
      host_(host),
      changes_(changes),
      allowed_bytes_(capacity_bytes),
      capacity_bytes_(capacity_bytes),
      order_(capacity_bytes, kDiskShareLifetime),
      readers_(kReaders) {
  std::ranges::sort(files, {}, [](const ChunkFile& file) { return file.chunk.last_used; });
  entries_.reserve(files.size());
  for (const ChunkFile& file : files) Adopt(file);
  MakeRoom(std::nullopt);
}

void DiskTier::Adopt(const ChunkFile& file) {
  if (!folder_.CanUse(file)) {
    other_kinds_.push_back(file);
    used_bytes_ += file.bytes;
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
  order_.Hold(chunk.tenant, entry.file.bytes);
  order_.Offer(chunk.tenant, {chunk.last_used, chunk.key});
  // A file from the future would make every tenant look idle.
  order_.NoteUse(chunk.owner(), std::min(chunk.last_used, absl::Now()));
  used_bytes_ += entry.file.bytes;
}

ChunkFile DiskTier::Forget(ChunkKey key) {
  const Entry entry = entries_.extract(key).mapped();
  const ChunkLabel& chunk = entry.file.chunk;
  order_.Withdraw(chunk.tenant, {chunk.last_used, key});
  order_.Hold(chunk.tenant, -entry.file.bytes);
  used_bytes_ -= entry.file.bytes;
  if (entry.writing_from == nullptr) {
    changes_.push_back({.key = key, .stored = false, .tier = Tier::kDisk});
  }
  return entry.file;
}

void DiskTier::RemoveFile(const ChunkFile& file) {
  writer_.Post([this, file] { removal_errors_.Note(folder_.Remove(file)); });
}

bool DiskTier::MakeRoom(const std::optional<ChunkKey>& newcomer) {
  for (; free_bytes() < 0 && !other_kinds_.empty(); other_kinds_.pop_front()) {
    used_bytes_ -= other_kinds_.front().bytes;
    RemoveFile(other_kinds_.front());
  }
  while (free_bytes() < 0) {
    const ChunkFile victim = Forget(order_.Victim()->second);
    if (victim.chunk.key == newcomer) return false;
    RemoveFile(victim);
  }
  return true;
}

bool DiskTier::Touch(const ChunkLabel& chunk) {
  const auto found = entries_.find(chunk.key);
  if (found == entries_.end()) return false;
  ChunkFile& file = found->second.file;
  order_.Withdraw(file.chunk.tenant, {file.chunk.last_used, chunk.key});
  file.chunk.last_used = chunk.last_used;
  file.chunk.weight = chunk.weight;
  order_.Offer(file.chunk.tenant, {chunk.last_used, chunk.key});
  order_.NoteUse(file.chunk.owner(), chunk.last_used);
  if (writer_.backlog() < kMaxBacklogForTouches) {
    writer_.Post([this, file] { folder_.Touch(file).IgnoreError(); });
  }
  return true;
}

void DiskTier::Write(HostTier::Pin slot) {
  const ChunkLabel& chunk = *slot->chunk;
  const bool replaces = free_bytes() < file_bytes_;
  if (entries_.contains(chunk.key) || (replaces && removing_is_futile_)) return;
  Insert({.file = folder_.FileOf(chunk),
          .writing_from = slot.get(),
          .replaces_on_full_disk = replaces && capacity_bytes_ < allowed_bytes_});
  if (!MakeRoom(chunk.key)) return;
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
  read_errors_.Note(read.status);
  // Any other error says nothing of the file, which may well be read next time.
  if (absl::IsDataLoss(read.status) || absl::IsNotFound(read.status)) {
    RemoveFile(Forget(read.chunk.key));
  }
}

void DiskTier::EndWrite(const Transfer& write) {
  const auto found = entries_.find(write.chunk.key);
  if (found == entries_.end() || found->second.writing_from != write.slot.get()) return;
  if (write.status.ok()) {
    found->second.writing_from = nullptr;
    removing_is_futile_ = false;
    changes_.push_back({.key = write.chunk.key, .stored = true, .tier = Tier::kDisk});
    return;
  }
  const bool replaced = found->second.replaces_on_full_disk;
  Forget(write.chunk.key);
  write_errors_.Note(write.status);
  if (!absl::IsResourceExhausted(write.status)) return;
  // Or a disk that is smaller than the capacity would keep its first chunks for ever.
  SetCapacity(std::min(capacity_bytes_, used_bytes_));
  if (replaced) removing_is_futile_ = true;
}

void DiskTier::SetCapacity(int64_t bytes) {
  capacity_bytes_ = bytes;
  order_.SetCapacity(bytes);
}

int DiskTier::Drop(const ChunkFilter& filter) {
  std::vector<ChunkKey> keys;
  for (const auto& [key, entry] : entries_) {
    if (filter(entry.file.chunk)) keys.push_back(key);
  }
  for (const ChunkKey& key : keys) RemoveFile(Forget(key));
  return keys.size() + std::erase_if(other_kinds_, [&](const ChunkFile& file) {
           if (!filter(file.chunk)) return false;
           used_bytes_ -= file.bytes;
           RemoveFile(file);
           return true;
         });
}

void DiskTier::WhenRemoved(const TenantSet& tenants, std::function<void(Status)> done) {
  writer_.Post([this, tenants, done = std::move(done)] { done(folder_.RemoveTenants(tenants)); });
}

void DiskTier::Reassess() {
  read_time_.Forget();
  SetCapacity(allowed_bytes_);
}

}  // namespace reprise
