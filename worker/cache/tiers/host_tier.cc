#include "worker/cache/tiers/host_tier.h"

#include <utility>

namespace reprise {
namespace {

// After this long without a request, a tenant's share is anyone's.
constexpr absl::Duration kHostShareLifetime = absl::Hours(1);

absl::Time LastUseOf(const HostTier::Slot& slot) {
  return slot.chunk ? slot.chunk->last_used : absl::InfinitePast();
}

bool IsOnlyCopy(const HostTier::Slot& slot) { return slot.chunk && !slot.duplicate; }

}  // namespace

HostTier::HostTier(std::span<std::byte> memory, size_t image_bytes,
                   std::vector<CacheChange>& changes)
    : slots_(memory.size() / image_bytes),
      changes_(changes),
      only_copies_(std::ssize(slots_), kHostShareLifetime) {
  for (Slot& slot : slots_) {
    slot.image = memory.first(image_bytes);
    memory = memory.subspan(image_bytes);
    spare_.emplace(LastUseOf(slot), &slot);
  }
}

HostTier::Pin HostTier::PinSlot(Slot& slot) {
  if (slot.pins++ > 0) return {&slot, {this}};
  if (IsOnlyCopy(slot)) {
    only_copies_.Withdraw(slot.chunk->tenant, {LastUseOf(slot), &slot});
  } else {
    spare_.erase({LastUseOf(slot), &slot});
  }
  return {&slot, {this}};
}

void HostTier::Unpin(Slot& slot) {
  if (--slot.pins > 0) return;
  if (IsOnlyCopy(slot)) {
    only_copies_.Offer(slot.chunk->tenant, {LastUseOf(slot), &slot});
  } else {
    spare_.emplace(LastUseOf(slot), &slot);
  }
  if (slot.chunk) only_copies_.NoteUse(slot.chunk->owner(), LastUseOf(slot));
}

HostTier::Slot* HostTier::LeastUseful() const {
  if (!spare_.empty()) return spare_.begin()->second;
  const std::optional<Rank> victim = only_copies_.Victim();
  return victim ? victim->second : nullptr;
}

HostTier::Pin HostTier::Find(const ChunkKey& key) {
  const auto found = by_key_.find(key);
  return found == by_key_.end() ? nullptr : PinSlot(*found->second);
}

HostTier::Pin HostTier::Claim(const ChunkLabel& chunk, bool duplicate) {
  only_copies_.Hold(chunk.tenant, 1);
  only_copies_.NoteUse(chunk.owner(), chunk.last_used);
  Slot* const victim = LeastUseful();
  if (victim == nullptr) {
    only_copies_.Hold(chunk.tenant, -1);
    return nullptr;
  }
  Pin slot = PinSlot(*victim);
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
  only_copies_.Hold(slot.chunk->tenant, -1);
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
