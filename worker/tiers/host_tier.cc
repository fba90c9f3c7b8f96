#include "worker/tiers/host_tier.h"

#include <utility>

namespace reprise {

HostTier::HostTier(std::span<std::byte> memory, size_t image_bytes,
                   std::vector<CacheChange>& changes)
    : slots_(memory.size() / image_bytes), changes_(changes) {
  for (Slot& slot : slots_) {
    slot.image = memory.first(image_bytes);
    memory = memory.subspan(image_bytes);
    unpinned_.insert(RankOf(slot));
  }
}

HostTier::Rank HostTier::RankOf(Slot& slot) {
  if (!slot.chunk) return {0, absl::InfinitePast(), &slot};
  return {slot.duplicate ? 1 : 2, slot.chunk->last_used, &slot};
}

HostTier::Pin HostTier::PinSlot(Slot& slot) {
  if (slot.pins++ == 0) unpinned_.erase(RankOf(slot));
  return {&slot, {this}};
}

void HostTier::Unpin(Slot& slot) {
  if (--slot.pins == 0) unpinned_.insert(RankOf(slot));
}

HostTier::Pin HostTier::Find(const ChunkKey& key) {
  const auto found = by_key_.find(key);
  return found == by_key_.end() ? nullptr : PinSlot(*found->second);
}

HostTier::Pin HostTier::Claim(const ChunkLabel& chunk, bool duplicate) {
  if (unpinned_.empty()) return nullptr;
  Pin slot = PinSlot(*std::get<Slot*>(*unpinned_.begin()));
  Discard(*slot);
  slot->chunk = chunk;
  slot->filled = false;
  slot->duplicate = duplicate;
  by_key_.emplace(chunk.key, slot.get());
  changes_.push_back({.key = chunk.key, .stored = true, .tier = Tier::kHost});
  return slot;
}

void HostTier::Discard(Slot& slot) {
  if (!slot.chunk) return;
  const Pin reranked = PinSlot(slot);
  const ChunkKey key = std::exchange(slot.chunk, std::nullopt)->key;
  by_key_.erase(key);
  changes_.push_back({.key = key, .stored = false, .tier = Tier::kHost});
}

int HostTier::Drop(const ChunkFilter& filter) {
  int dropped = 0;
  for (Slot& slot : slots_) {
    if (!slot.chunk || !filter(*slot.chunk)) continue;
    Discard(slot);
    ++dropped;
  }
  return dropped;
}

}  // namespace reprise
