#pragma once

#include <memory>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/cache/shared_tier.h"
#include "worker/cache/pool/chunk.h"

namespace reprise {

// Images of pages in host memory. Every chunk that moves between the device and the disk passes
// through a slot here. Not thread-safe.
class HostTier {
 public:
  // Its fields may be changed by whoever has it pinned.
  struct Slot {
    std::span<std::byte> image;
    std::optional<ChunkLabel> chunk;  // Empty if the chunk has been dropped, even while pinned.
    bool filled = false;              // Until then a copy or a read is on its way.
    // The device has the chunk too, so this slot is among the first to be reused. That is why the
    // two capacities add up.
    bool duplicate = false;
    int pins = 0;
  };
  struct Unpinner {
    HostTier* tier;
    void operator()(Slot* slot) const { tier->Unpin(*slot); }
  };
  // Keeps a slot from being reused. It must not outlive the tier.
  using Pin = std::unique_ptr<Slot, Unpinner>;

  // `memory` is cut into slots. It outlives the tier, as does `changes`, which is appended to.
  HostTier(std::span<std::byte> memory, size_t image_bytes, std::vector<CacheChange>& changes);
  HostTier(const HostTier&) = delete;
  HostTier& operator=(const HostTier&) = delete;

  int slots() const { return slots_.size(); }
  bool Holds(const ChunkKey& key) const { return by_key_.contains(key); }

  // Null if the chunk is not here.
  Pin Find(const ChunkKey& key);
  // A slot to fill with a chunk that is not here, in place of the least useful one. Null if every
  // slot is pinned.
  Pin Claim(const ChunkLabel& chunk, bool duplicate);

  void Discard(Slot& slot);
  // Returns how many chunks it dropped.
  int Drop(const ChunkFilter& filter);

 private:
  using Rank = std::pair<absl::Time, Slot*>;

  // Null if every slot is pinned.
  Slot* LeastUseful() const;
  Pin PinSlot(Slot& slot);
  void Unpin(Slot& slot);

  std::vector<Slot> slots_;
  std::vector<CacheChange>& changes_;
  absl::flat_hash_map<ChunkKey, Slot*, ChunkKeyPrefixHash> by_key_;
  // Each slot that is not pinned is in one of these. Spare ones go first: those that are empty, and
  // then the oldest duplicates. Every chunk counts against its tenant, wherever its slot is.
  std::set<Rank> spare_;
  SharedTier<Rank> only_copies_;
};

}  // namespace reprise
