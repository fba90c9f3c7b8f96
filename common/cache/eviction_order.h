// Which cached chunk to give up next. Workers and the simulator share this policy.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "common/cache/shared_tier.h"

namespace reprise {

// What is known of a request when it lets go of its chunks.
struct ChunkUse {
  int earlier_turns = 0;  // Of its conversation.
};

// Orders the pages of one pool, numbered from 0, that hold chunks which no request references.
// The least recently used go first, but conversations that have come back are kept longer, and
// tenants keep their shares as in SharedTier. A chunk is never given up before a chunk that follows
// it. Not thread-safe.
class EvictionOrder {
 public:
  // The lowest goes first: (priority, page).
  using Rank = std::pair<int64_t, int32_t>;

  explicit EvictionOrder(int pages);

  // Without these, all pages are of one tenant. A page counts against its owner from Give to Free.
  void SetTime(absl::Time now);
  void Give(int32_t page, const Owner& owner);
  void Free(int32_t page);
  void NoteActive(const Owner& owner) { shares_.NoteUse(owner, now_); }
  const SharedTier<Rank>& shares() const { return shares_; }

  // A request is done with (or preempted from) `chain`: the pages of all its cached chunks, from
  // the first on, whether or not others still reference them. Call it before Offer.
  void NoteUse(std::span<const int32_t> chain, const ChunkUse& use);

  // The chunk in `page` has lost its last reference.
  void Offer(int32_t page);
  // The chunk in `page` is referenced again. Does nothing if it is not on offer.
  void Withdraw(int32_t page);
  // The chunk in `page` is gone, though not as a victim: it was purged, for example.
  void Forget(int32_t page);

  // Chooses a page on offer, for the sake of `owner`, and forgets it. Empty if there is none.
  std::optional<int32_t> TakeVictim(const Owner& owner = {});

  int offered() const { return offered_; }

 private:
  bool TakeOffOffer(int32_t page);

  // A use raises priorities along its whole chain, and by more towards the root, so a chunk always
  // outranks those that follow it.
  std::vector<int64_t> priorities_;
  std::vector<TenantTag> owners_;
  SharedTier<Rank> shares_;
  int offered_ = 0;
  int64_t clock_ = 0;  // Counts uses and new chunks.
  absl::Time now_;
};

}  // namespace reprise
