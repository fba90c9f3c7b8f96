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
// Leaves room between two ticks of the clock for a chain's falling ranks.
constexpr int64_t kLongestChain = 1 << 22;

}  // namespace

EvictionOrder::EvictionOrder(int pages) : ranks_(pages) {}

void EvictionOrder::NoteUse(std::span<const int32_t> chain, const ChunkUse& use) {
  clock_ += 1 + std::ranges::count(chain, 0, [this](int32_t page) { return ranks_[page]; });
  const double turnovers =
      kGraceTurnovers * std::log2(1 + std::clamp(use.earlier_turns, 0, kMostTurns));
  const auto grace = static_cast<int64_t>(turnovers * static_cast<double>(ranks_.size()));
  int64_t rank = (clock_ + grace) * kLongestChain;
  for (const int32_t page : chain) {
    const bool was_offered = offered_.erase({ranks_[page], page}) > 0;
    ranks_[page] = std::max(ranks_[page], rank--);
    if (was_offered) Offer(page);
  }
}

void EvictionOrder::Offer(int32_t page) { offered_.emplace(ranks_[page], page); }

void EvictionOrder::Withdraw(int32_t page) { offered_.erase({ranks_[page], page}); }

void EvictionOrder::Forget(int32_t page) {
  Withdraw(page);
  ranks_[page] = 0;
}

std::optional<int32_t> EvictionOrder::TakeVictim() {
  if (offered_.empty()) return std::nullopt;
  const int32_t page = offered_.begin()->second;
  Forget(page);
  return page;
}

}  // namespace reprise
