#include "common/cache/eviction_order.h"

#include <algorithm>

namespace reprise {

EvictionOrder::EvictionOrder(int pages) : ranks_(pages) {}

void EvictionOrder::NoteUse(std::span<const int32_t> chain, const ChunkUse& /*use*/) {
  clock_ += std::ssize(chain);
  int64_t rank = clock_;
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
