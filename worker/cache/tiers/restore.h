#pragma once

#include <optional>
#include <span>
#include <vector>

#include "worker/cache/tiers/host_tier.h"
#include "worker/cache/tiers/peer_exchange.h"

namespace reprise {

// Chunks on their way into a sequence's pages. LowerTiers makes one and moves it along.
// Dropping it calls off the rest.
class Restore {
 public:
  // Call it once, before the next Pump, with at least a page for each chunk. `tables` are those of
  // the leading chunks, and the rest are in the first.
  void SetPages(std::span<const int32_t> pages, std::span<const int> tables = {}) {
    for (size_t i = 0; i < chunks_.size(); ++i) {
      chunks_[i].page = pages[i];
      chunks_[i].table = i < tables.size() ? tables[i] : 0;
    }
  }

  // Call it before the next Pump if only the whole restore is of use, and spares computing
  // `chunks`.
  void NeedAll(int chunks) { spared_by_all_ = chunks; }

  bool done() const { return done_; }
  // Once it is done: how many of the leading chunks arrived, and where each came from.
  int restored() const { return chunks_.size(); }
  Tier SourceOf(int chunk) const { return chunks_[chunk].source; }

 private:
  friend class LowerTiers;
  struct Chunk {
    ChunkKey key;
    Tier source;
    HostTier::Pin slot;
    int32_t page = 0;
    int table = 0;
    bool copying = false;
  };

  std::vector<Chunk> chunks_;  // Cut short at the first that is lost.
  std::optional<int> spared_by_all_;
  Owner owner_;
  PeerPrefix::Fetch fetch_;
  int copies_in_progress_ = 0;
  absl::Time last_progress_;
  bool done_ = false;
};

}  // namespace reprise
