#include "worker/cache/tiers/lower_tiers.h"

#include <algorithm>
#include <utility>

namespace reprise {
namespace {

constexpr int64_t kLeastStagingSlots = 4;
constexpr int kMaxWindow = 16;

// A restore that has had nothing for this long makes do with what has come.
constexpr absl::Duration kStallLimit = absl::Seconds(10);
// A source that was slow, or a disk that was full, is tried again this often.
constexpr absl::Duration kReassessmentInterval = absl::Minutes(1);

std::span<std::byte> AlignedImages(const Buffer& memory, int64_t bytes) {
  const uintptr_t skip = -reinterpret_cast<uintptr_t>(memory.get()) % PageMover::kImageAlignment;
  return {memory.get() + skip, static_cast<size_t>(bytes)};
}

}  // namespace

StatusOr<std::unique_ptr<LowerTiers>> LowerTiers::Make(PageMover mover,
                                                       const TierOptions& options) {
  int64_t slots = options.host_bytes / mover.image_bytes();
  if (options.host_bytes > 0 && slots == 0) {
    return InvalidArgument("--kv-host-gb gives {} bytes, and one chunk takes {}",
                           options.host_bytes, mover.image_bytes());
  }
  if (slots == 0) slots = options.staging_bytes / mover.image_bytes();
  slots = std::max(slots, kLeastStagingSlots);
  std::vector<ChunkFile> files;
  if (options.folder != nullptr) {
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
      window_(std::min(kMaxWindow, host_.slots() / 4)),
      peers_(host_, window_),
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
  } else if (keeps_on_host_ || (disk_ && !disk_->Holds(chunk.key))) {
    lost_evictions_ += !Save(page, chunk, /*duplicate=*/false);
  }
}

void LowerTiers::OnUse(const ChunkLabel& chunk, bool memory_only) {
  if (const HostTier::Pin slot = host_.Find(chunk.key)) {
    slot->chunk = chunk;
    slot->duplicate = true;
  }
  if (!disk_ || disk_->Touch(chunk) || memory_only) return;
  if (!is_unwritten_.insert(chunk.key).second) return;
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
  const int table = pool_->TableOf(page);
  saves_.Add(page, table, std::move(slot), [this, table](int32_t source, HostTier::Slot& target) {
    --copies_of_page_[source];
    mover_.BlankUnused(table, target.image.data());
    target.filled = true;
  });
  return true;
}

void LowerTiers::Persist() {
  while (!unwritten_.empty() &&
         std::ssize(awaiting_write_) + disk_->writes_in_progress() < window_) {
    const ChunkKey key = unwritten_.front();
    if (StatusOr<HostTier::Pin> slot = Stage(key); slot.ok()) {
      if (*slot == nullptr) break;
      awaiting_write_.push_back(*std::move(slot));
    }
    is_unwritten_.erase(key);
    unwritten_.pop_front();
  }
  for (HostTier::Pin& slot : awaiting_write_) {
    if (slot->chunk && slot->filled) disk_->Write(std::move(slot));
  }
  std::erase_if(awaiting_write_, [](const HostTier::Pin& slot) { return !slot || !slot->chunk; });
}

std::optional<Tier> LowerTiers::SourceOf(const ChunkKey& key, bool on_peer) const {
  if (host_.Holds(key)) return Tier::kHost;
  if (disk_ && disk_->Holds(key)) return Tier::kDisk;
  return on_peer ? std::optional(Tier::kPeer) : std::nullopt;
}

std::vector<Tier> LowerTiers::FindSources(std::span<const ChunkKey> keys, int peer_chunks) const {
  std::vector<Tier> sources;
  for (const ChunkKey& key : keys) {
    const std::optional<Tier> source = SourceOf(key, std::ssize(sources) < peer_chunks);
    if (!source) break;
    sources.push_back(*source);
  }
  sources.resize(CountWorthLoading(sources));
  return sources;
}

size_t LowerTiers::CountWorthLoading(std::span<const Tier> sources) const {
  const auto stop_if_slow = [&](Tier tier, const TimePerChunk& loading) {
    const auto first = std::ranges::find(sources, tier);
    if (!loading.Beats(prefill_time_, std::ranges::count(sources, tier), sources.end() - first)) {
      sources = {sources.begin(), first};
    }
  };
  stop_if_slow(Tier::kPeer, peers_.fetch_time());
  if (disk_) stop_if_slow(Tier::kDisk, disk_->read_time());
  // A bus always beats computing. The socket to a rank may not.
  const int chunks = sources.size();
  return !mover_.remote() || loads_.copy_time().Beats(prefill_time_, chunks, chunks) ? chunks : 0;
}

bool LowerTiers::AllAreWorthLoading(std::span<const Tier> sources, int spared) const {
  const auto pays = [&](Tier tier, const TimePerChunk& loading) {
    return loading.Beats(prefill_time_, std::ranges::count(sources, tier), spared);
  };
  return pays(Tier::kPeer, peers_.fetch_time()) &&
         (!disk_ || pays(Tier::kDisk, disk_->read_time())) &&
         (!mover_.remote() || loads_.copy_time().Beats(prefill_time_, sources.size(), spared));
}

// A source's speed may be known only once its first chunks have come.
void LowerTiers::GiveUpIfSlow(Restore& restore) const {
  std::vector<Restore::Chunk>& chunks = restore.chunks_;
  const auto first = std::find_if(chunks.rbegin(), chunks.rend(), [](const Restore::Chunk& chunk) {
                       return chunk.copying;
                     }).base();
  std::vector<Tier> rest;
  for (const Restore::Chunk& chunk : std::span(first, chunks.end())) {
    rest.push_back(chunk.slot ? Tier::kHost : chunk.source);
  }
  if (!restore.spared_by_all_) {
    chunks.erase(first + CountWorthLoading(rest), chunks.end());
  } else if (!AllAreWorthLoading(rest, *restore.spared_by_all_)) {
    chunks.erase(first, chunks.end());
  }
}

void LowerTiers::NotePrefill(int rows, absl::Duration time) {
  prefill_time_.Note(time, static_cast<double>(rows) / pool_->chunk_tokens());
}

std::shared_ptr<Restore> LowerTiers::BeginRestore(std::span<const ChunkKey> keys,
                                                  std::span<const Tier> sources, const Owner& owner,
                                                  PeerPrefix::Fetch fetch) {
  auto restore = std::make_shared<Restore>();
  for (size_t i = 0; i < sources.size(); ++i) {
    restore->chunks_.push_back({keys[i], sources[i], host_.Find(keys[i])});
  }
  restore->owner_ = owner;
  restore->fetch_ = std::move(fetch);
  restores_.push_back(restore);
  return restore;
}

StatusOr<HostTier::Pin> LowerTiers::Stage(const ChunkKey& key) {
  if (host_.Holds(key)) return host_.Find(key);
  if (const std::optional<int32_t> page = pool_->Find(key)) {
    Save(*page, pool_->LabelOf(*page), /*duplicate=*/true);
    return host_.Find(key);
  }
  if (!disk_ || !disk_->Holds(key)) return NotFound("no tier holds the chunk");
  return disk_->reads_in_progress() < window_ ? disk_->Read(key) : nullptr;
}

bool LowerTiers::Fetch(const Restore& restore, Restore::Chunk& chunk, absl::Time now) {
  if (chunk.slot != nullptr) return chunk.slot->chunk.has_value();
  if (StatusOr<HostTier::Pin> staged = Stage(chunk.key); staged.ok()) {
    chunk.slot = *std::move(staged);
  } else if (chunk.source == Tier::kPeer) {
    const Owner& owner = restore.owner_;
    chunk.slot = peers_.Fetch({chunk.key, owner.tenant, now, owner.weight}, restore.fetch_);
  } else {
    return false;
  }
  return true;
}

void LowerTiers::Load(const std::shared_ptr<Restore>& restore, Restore::Chunk& chunk) {
  chunk.copying = true;
  ++copies_of_page_[chunk.page];
  ++restore->copies_in_progress_;
  loads_.Add(chunk.page, chunk.table, std::move(chunk.slot),
             [this, wanted = std::weak_ptr(restore)](int32_t page, HostTier::Slot& slot) {
               --copies_of_page_[page];
               if (on_load_) on_load_(page);
               if (const std::shared_ptr<Restore> owner = wanted.lock()) {
                 --owner->copies_in_progress_;
                 slot.duplicate = true;
               }
             });
}

void LowerTiers::Advance(const std::shared_ptr<Restore>& restore, absl::Time now) {
  std::vector<Restore::Chunk>& chunks = restore->chunks_;
  if (restore->last_progress_ == absl::Time()) restore->last_progress_ = now;
  GiveUpIfSlow(*restore);
  bool all_copying = true;
  for (auto chunk = chunks.begin(); chunk != chunks.end(); ++chunk) {
    if (chunk->copying) continue;
    const bool held = Fetch(*restore, *chunk, now);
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

void LowerTiers::Reassess() {
  if (disk_) disk_->Reassess();
  peers_.Reassess();
  loads_.Reassess();
}

Status LowerTiers::Pump(absl::Time now) {
  if (now >= next_reassessment_) {
    Reassess();
    next_reassessment_ = now + kReassessmentInterval;
  }
  if (disk_) disk_->Collect();
  RETURN_IF_ERROR(saves_.Pump(now));
  peers_.Pump(std::bind_front(&LowerTiers::Stage, this));
  std::erase_if(restores_, [&](const std::weak_ptr<Restore>& wanted) {
    const std::shared_ptr<Restore> restore = wanted.lock();
    if (restore != nullptr) Advance(restore, now);
    return restore == nullptr || restore->done();
  });
  if (disk_) Persist();
  return loads_.Pump(now);
}

bool LowerTiers::idle() const {
  return changes_.empty() && saves_.idle() && loads_.idle() && peers_.idle() &&
         unwritten_.empty() && awaiting_write_.empty() &&
         (!disk_ || disk_->reads_in_progress() + disk_->writes_in_progress() == 0);
}

int LowerTiers::Drop(const ChunkFilter& filter) {
  return host_.Drop(filter) + (disk_ ? disk_->Drop(filter) : 0);
}

void LowerTiers::WhenRemoved(const TenantSet& tenants, std::function<void(Status)> done) {
  if (disk_) {
    disk_->WhenRemoved(tenants, std::move(done));
  } else {
    done(OkStatus());
  }
}

TierCounters LowerTiers::counters() const {
  return {.lost_evictions = lost_evictions_,
          .read_errors = disk_ ? disk_->read_errors() : 0,
          .write_errors = disk_ ? disk_->write_errors() : 0,
          .fetch_errors = peers_.fetch_errors()};
}

}  // namespace reprise
