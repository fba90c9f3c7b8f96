#include "common/cache/eviction_order.h"

#include <algorithm>
#include <cmath>

namespace reprise {
namespace {

// A conversation that has come back is likelier to come back again, and the more so the more often
// it has. Its chunks stay for this many further turnovers of the pool for each doubling of its
// turns.
constexpr double kGraceTurnovers = 1;
constexpr int kMostTurns = 7;
// Leaves room between two ticks of the clock for a chain's falling priorities.
constexpr int64_t kLongestChain = 1 << 22;
// About as long as a person takes over a turn.
constexpr absl::Duration kIdleAfter = absl::Minutes(5);

}  // namespace

EvictionOrder::EvictionOrder(int pages)
    : priorities_(pages), owners_(pages), shares_(pages, kIdleAfter) {}

void EvictionOrder::SetTime(absl::Time now) {
  now_ = now;
  shares_.SetTime(now);
}

void EvictionOrder::Give(int32_t page, const Owner& owner) {
  owners_[page] = owner.tenant;
  shares_.Hold(owner.tenant, 1);
  NoteActive(owner);
}

void EvictionOrder::Free(int32_t page) { shares_.Hold(owners_[page], -1); }

void EvictionOrder::NoteUse(std::span<const int32_t> chain, const ChunkUse& use) {
  clock_ += 1 + std::ranges::count(chain, 0, [this](int32_t page) { return priorities_[page]; });
  const double turnovers =
      kGraceTurnovers * std::log2(1 + std::clamp(use.earlier_turns, 0, kMostTurns));
  const auto grace = static_cast<int64_t>(turnovers * static_cast<double>(priorities_.size()));
  int64_t priority = (clock_ + grace) * kLongestChain;
  for (const int32_t page : chain) {
    const bool was_offered = TakeOffOffer(page);
    priorities_[page] = std::max(priorities_[page], priority--);
    if (was_offered) Offer(page);
  }
}

void EvictionOrder::Offer(int32_t page) {
  TakeOffOffer(page);
  shares_.Offer(owners_[page], {priorities_[page], page});
  ++offered_;
}

bool EvictionOrder::TakeOffOffer(int32_t page) {
  const bool was_offered = shares_.Withdraw(owners_[page], {priorities_[page], page});
  offered_ -= was_offered;
  return was_offered;
}

void EvictionOrder::Withdraw(int32_t page) { TakeOffOffer(page); }

void EvictionOrder::Forget(int32_t page) {
  Withdraw(page);
  priorities_[page] = 0;
}

std::optional<int32_t> EvictionOrder::TakeVictim(const Owner& owner) {
  shares_.Hold(owner.tenant, 1);
  NoteActive(owner);
  const std::optional<Rank> victim = shares_.Victim();
  shares_.Hold(owner.tenant, -1);
  if (!victim) return std::nullopt;
  Forget(victim->second);
  return victim->second;
}

}  // namespace reprise
