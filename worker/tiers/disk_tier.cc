#include "worker/tiers/disk_tier.h"

#include <algorithm>
#include <bit>

#include "common/base/log.h"

namespace reprise {
namespace {

constexpr int kReaders = 4;
// Beyond this the disk is far behind, and the times of files may as well be stale.
constexpr size_t kMaxBacklogForTouches = 1 << 16;

// Logs the first, second, fourth and so on, since a failing disk fails often.
void CountError(int64_t& count, std::string_view message, const Status& error) {
  if (std::has_single_bit<uint64_t>(++count)) {
    LogWarning(message, {{"error", error}, {"count", count}});
  }
}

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
  for (const ChunkFile& file : files) {
    if (file.kind != folder.FileOf({}).kind) {
      other_kinds_.push_back(file);
      free_bytes_ -= file.bytes;
    } else if (file.bytes != file_bytes_ || entries_.contains(file.chunk.key)) {
      CountError(read_errors_, "a stored chunk is unusable",
                 DataLoss("its file has {} bytes of {}, or is a copy", file.bytes, file_bytes_));
      RemoveFile(file);
    } else {
      Insert({.chunk = file.chunk});
      changes_.push_back({.key = file.chunk.key, .stored = true, .tier = Tier::kDisk});
    }
  }
  MakeRoom(0, absl::InfiniteFuture());
}

bool DiskTier::Holds(const ChunkKey& key) const {
  const auto found = entries_.find(key);
  return found != entries_.end() && found->second.writing_from == nullptr;
}

void DiskTier::Insert(const Entry& entry) {
  entries_.emplace(entry.chunk.key, entry);
  oldest_first_.emplace(entry.chunk.last_used, entry.chunk.key);
  free_bytes_ -= file_bytes_;
}

void DiskTier::Erase(ChunkKey key) {
  const Entry entry = entries_.extract(key).mapped();
  oldest_first_.erase({entry.chunk.last_used, key});
  free_bytes_ += file_bytes_;
  if (entry.writing_from == nullptr) {
    changes_.push_back({.key = key, .stored = false, .tier = Tier::kDisk});
  }
  RemoveFile(folder_.FileOf(entry.chunk));
}

void DiskTier::RemoveFile(const ChunkFile& file) {
  writer_.Post([this, file] { removal_error_.Update(folder_.Remove(file)); });
}

bool DiskTier::MakeRoom(int64_t bytes, absl::Time time) {
  for (; free_bytes_ < bytes && !other_kinds_.empty(); other_kinds_.pop_front()) {
    free_bytes_ += other_kinds_.front().bytes;
    RemoveFile(other_kinds_.front());
  }
  while (free_bytes_ < bytes && !oldest_first_.empty() && oldest_first_.begin()->first < time) {
    Erase(oldest_first_.begin()->second);
  }
  return free_bytes_ >= bytes;
}

bool DiskTier::Touch(const ChunkLabel& chunk) {
  const auto found = entries_.find(chunk.key);
  if (found == entries_.end()) return false;
  ChunkLabel& stored = found->second.chunk;
  oldest_first_.erase({std::exchange(stored.last_used, chunk.last_used), chunk.key});
  oldest_first_.emplace(chunk.last_used, chunk.key);
  if (writer_.backlog() < kMaxBacklogForTouches) {
    writer_.Post([this, stored] { folder_.Touch(stored).IgnoreError(); });
  }
  return true;
}

void DiskTier::Write(HostTier::Pin slot) {
  const ChunkLabel& chunk = *slot->chunk;
  if (entries_.contains(chunk.key) || !MakeRoom(file_bytes_, chunk.last_used)) return;
  Insert({.chunk = chunk, .writing_from = slot.get()});
  writer_.Post([this, &write = writes_.Begin(std::move(slot))] {
    write.End(folder_.Write(write.chunk, write.image));
  });
}

HostTier::Pin DiskTier::Read(const ChunkKey& key) {
  HostTier::Pin slot = host_.Claim(entries_.at(key).chunk, /*duplicate=*/true);
  if (slot == nullptr) return nullptr;
  readers_.Post([this, &read = reads_.Begin(std::move(slot))] {
    read.End(folder_.Read(read.chunk, read.image));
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
    read_time_.Note(read.time, concurrent);
    return;
  }
  host_.Discard(*read.slot);
  if (!Holds(read.chunk.key)) return;  // It was dropped meanwhile, which is no fault of the disk.
  Erase(read.chunk.key);
  CountError(read_errors_, "a stored chunk is unusable", read.status);
}

void DiskTier::EndWrite(const Transfer& write) {
  const auto found = entries_.find(write.chunk.key);
  if (found == entries_.end() || found->second.writing_from != write.slot.get()) return;
  if (write.status.ok()) {
    found->second.writing_from = nullptr;
    changes_.push_back({.key = write.chunk.key, .stored = true, .tier = Tier::kDisk});
  } else {
    Erase(write.chunk.key);
    CountError(write_errors_, "a chunk was not stored", write.status);
  }
}

int DiskTier::Drop(const ChunkFilter& filter) {
  std::vector<ChunkKey> keys;
  for (const auto& [key, entry] : entries_) {
    if (filter(entry.chunk)) keys.push_back(key);
  }
  for (const ChunkKey& key : keys) Erase(key);
  return keys.size() + std::erase_if(other_kinds_, [&](const ChunkFile& file) {
           if (!filter(file.chunk)) return false;
           free_bytes_ += file.bytes;
           RemoveFile(file);
           return true;
         });
}

void DiskTier::WhenRemoved(std::function<void(Status)> done) {
  writer_.Post([this, done = std::move(done)] {
    removal_error_.Update(folder_.Sync());
    done(std::exchange(removal_error_, OkStatus()));
  });
}

}  // namespace reprise
