#include "worker/tiers/lower_tiers.h"

#include <algorithm>
#include <utility>

namespace reprise {
namespace {

constexpr int64_t kLeastStagingSlots = 4;
constexpr int kMaxDiskWindow = 16;

// A load spares the device for others, so it may take this much longer than computing would.
constexpr absl::Duration kLoadAllowance = absl::Milliseconds(500);
// A restore that has had nothing for this long makes do with what has come.
constexpr absl::Duration kStallLimit = absl::Seconds(10);

std::span<std::byte> AlignedImages(const Buffer& memory, int64_t bytes) {
  const uintptr_t skip = -reinterpret_cast<uintptr_t>(memory.get()) % PageMover::kImageAlignment;
  return {memory.get() + skip, static_cast<size_t>(bytes)};
}

}  // namespace

void Restore::SetPages(std::span<const int32_t> pages) {
  for (size_t i = 0; i < chunks_.size(); ++i) chunks_[i].page = pages[i];
}

int Restore::RestoredFrom(Tier tier) const {
  return std::ranges::count(chunks_, tier, &Chunk::source);
}

StatusOr<std::unique_ptr<LowerTiers>> LowerTiers::Make(PageMover mover,
                                                       const TierOptions& options) {
  int64_t slots = options.host_bytes / mover.image_bytes();
  if (options.host_bytes > 0 && slots == 0) {
    return InvalidArgument("--kv-host-gb gives {} bytes, and one chunk takes {}",
                           options.host_bytes, mover.image_bytes());
  }
  std::vector<ChunkFile> files;
  if (options.folder != nullptr) {
    slots = std::max({slots, options.staging_bytes / mover.image_bytes(), kLeastStagingSlots});
    ASSIGN_OR_RETURN(files, options.folder->List());
  }
  ASSIGN_OR_RETURN(Buffer memory, mover.AllocateImages(slots));
  std::unique_ptr<LowerTiers> tiers(
      new LowerTiers(std::move(mover), std::move(memory), slots, options.host_bytes > 0));
  if (options.folder != nullptr) {
    tiers->disk_.emplace(*options.folder, std::move(files), options.disk_bytes, tiers->host_,
                         tiers->changes_);
  }
  return tiers;
}

LowerTiers::LowerTiers(PageMover mover, Buffer memory, int64_t slots, bool keeps_on_host)
    : memory_(std::move(memory)),
      mover_(std::move(mover)),
      keeps_on_host_(keeps_on_host),
      host_(AlignedImages(memory_, slots * mover_.image_bytes()), mover_.image_bytes(), changes_),
      disk_window_(std::min(kMaxDiskWindow, host_.slots() / 4)),
      saves_(mover_, CopyDirection::kToHost),
      loads_(mover_, CopyDirection::kToDevice) {}

void LowerTiers::Attach(PagePool& pool) {
  pool_ = &pool;
  copies_of_page_.resize(pool.pages());
  pool.SetHooks({.on_evict = std::bind_front(&LowerTiers::OnEvict, this),
                 .on_use = std::bind_front(&LowerTiers::OnUse, this)});
}

void LowerTiers::OnEvict(int32_t page, const ChunkLabel& chunk) {
  if (const HostTier::Pin slot = host_.Find(chunk.key)) {
    slot->chunk = chunk;
    slot->duplicate = false;
  } else if (keeps_on_host_ || !disk_->Holds(chunk.key)) {
    lost_evictions_ += !Save(page, chunk, /*duplicate=*/false);
  }
}

void LowerTiers::OnUse(const ChunkLabel& chunk) {
  if (const HostTier::Pin slot = host_.Find(chunk.key)) {
    slot->chunk = chunk;
    slot->duplicate = true;
  }
  if (!disk_ || disk_->Touch(chunk) || !is_unwritten_.insert(chunk.key).second) return;
  unwritten_.push_back(chunk.key);
  if (std::ssize(unwritten_) > pool_->pages() + host_.slots()) {  // Some are gone by now.
    is_unwritten_.erase(unwritten_.front());
    unwritten_.pop_front();
  }
}

bool LowerTiers::Save(int32_t page, const ChunkLabel& chunk, bool duplicate) {
  HostTier::Pin slot = host_.Claim(chunk, duplicate);
  if (slot == nullptr) return false;
  ++copies_of_page_[page];
  saves_.Add(page, std::move(slot), [this](int32_t source, HostTier::Slot& target) {
    --copies_of_page_[source];
    target.filled = true;
  });
  return true;
}

void LowerTiers::Persist() {
  while (!unwritten_.empty() &&
         std::ssize(awaiting_write_) + disk_->writes_in_progress() < disk_window_) {
    const ChunkKey key = unwritten_.front();
    const std::optional<int32_t> page = pool_->Find(key);
    if (!host_.Holds(key) && page && !Save(*page, pool_->LabelOf(*page), /*duplicate=*/true)) break;
    if (HostTier::Pin slot = host_.Find(key)) awaiting_write_.push_back(std::move(slot));
    is_unwritten_.erase(key);
    unwritten_.pop_front();
  }
  for (HostTier::Pin& slot : awaiting_write_) {
    if (slot->chunk && slot->filled) disk_->Write(std::move(slot));
  }
  std::erase_if(awaiting_write_, [](const HostTier::Pin& slot) { return !slot || !slot->chunk; });
}

int LowerTiers::CountRestorable(std::span<const ChunkKey> keys) const {
  int on_host = 0;  // Before the first that is not.
  int held = 0;
  int reads = 0;
  for (const ChunkKey& key : keys) {
    if (!host_.Holds(key)) {
      if (!disk_ || !disk_->Holds(key)) break;
      ++reads;
    }
    ++held;
    on_host += reads == 0;
  }
  if (reads == 0) return held;
  const absl::Duration computing = prefill_time_per_row_ * (held - on_host) * pool_->chunk_tokens();
  return disk_->time_per_read() * reads <= computing + kLoadAllowance ? held : on_host;
}

void LowerTiers::NotePrefill(int rows, absl::Duration time) {
  if (prefill_time_per_row_ == absl::InfiniteDuration()) prefill_time_per_row_ = time / rows;
  prefill_time_per_row_ += (time / rows - prefill_time_per_row_) / 8;
}

std::shared_ptr<Restore> LowerTiers::BeginRestore(std::span<const ChunkKey> keys) {
  auto restore = std::make_shared<Restore>();
  for (const ChunkKey& key : keys) restore->chunks_.push_back({key, host_.Find(key)});
  restores_.push_back(restore);
  return restore;
}

bool LowerTiers::Fetch(Restore::Chunk& chunk) {
  if (chunk.slot == nullptr) {
    chunk.source = Tier::kDisk;
    chunk.slot = host_.Find(chunk.key);  // Another request may have read it meanwhile.
  }
  if (chunk.slot != nullptr) return chunk.slot->chunk.has_value();
  if (!disk_ || !disk_->Holds(chunk.key)) return false;
  if (disk_->reads_in_progress() < disk_window_) chunk.slot = disk_->Read(chunk.key);
  return true;
}

void LowerTiers::Load(const std::shared_ptr<Restore>& restore, Restore::Chunk& chunk) {
  chunk.copying = true;
  ++copies_of_page_[chunk.page];
  ++restore->copies_in_progress_;
  loads_.Add(chunk.page, std::move(chunk.slot),
             [this, wanted = std::weak_ptr(restore)](int32_t page, HostTier::Slot& slot) {
               --copies_of_page_[page];
               if (const std::shared_ptr<Restore> owner = wanted.lock()) {
                 --owner->copies_in_progress_;
                 slot.duplicate = true;
               }
             });
}

void LowerTiers::Advance(const std::shared_ptr<Restore>& restore, absl::Time now) {
  std::vector<Restore::Chunk>& chunks = restore->chunks_;
  if (restore->last_progress_ == absl::Time()) restore->last_progress_ = now;
  bool all_copying = true;
  for (auto chunk = chunks.begin(); chunk != chunks.end(); ++chunk) {
    if (chunk->copying) continue;
    const bool held = Fetch(*chunk);
    if (held && chunk->slot != nullptr && chunk->slot->filled && !IsBusy(chunk->page)) {
      Load(restore, *chunk);
      restore->last_progress_ = now;
    } else if (held && now - restore->last_progress_ < kStallLimit) {
      all_copying = false;
    } else {
      chunks.erase(chunk, chunks.end());
      break;
    }
  }
  restore->done_ = all_copying && restore->copies_in_progress_ == 0;
}

Status LowerTiers::Pump(absl::Time now) {
  if (disk_) disk_->Collect();
  RETURN_IF_ERROR(saves_.Pump());
  std::erase_if(restores_, [&](const std::weak_ptr<Restore>& wanted) {
    const std::shared_ptr<Restore> restore = wanted.lock();
    if (restore != nullptr) Advance(restore, now);
    return restore == nullptr || restore->done();
  });
  if (disk_) Persist();
  return loads_.Pump();
}

bool LowerTiers::idle() const {
  return changes_.empty() && saves_.idle() && loads_.idle() && unwritten_.empty() &&
         awaiting_write_.empty() &&
         (!disk_ || disk_->reads_in_progress() + disk_->writes_in_progress() == 0);
}

int LowerTiers::Drop(const ChunkFilter& filter) {
  return host_.Drop(filter) + (disk_ ? disk_->Drop(filter) : 0);
}

void LowerTiers::WhenRemoved(std::function<void(Status)> done) {
  if (disk_) {
    disk_->WhenRemoved(std::move(done));
  } else {
    done(OkStatus());
  }
}

TierCounters LowerTiers::counters() const {
  return {.lost_evictions = lost_evictions_,
          .read_errors = disk_ ? disk_->read_errors() : 0,
          .write_errors = disk_ ? disk_->write_errors() : 0};
}

}  // namespace reprise
