#include "worker/draft/paced_drafter.h"

#include <algorithm>

namespace reprise {
namespace {

constexpr float kNewHitWeight = 0.25F;
constexpr float kLeastChance = 0.4F;  // That a draft is kept, for it to be worth a row.

}  // namespace

void PacedDrafter::Score(std::span<const TokenId> tokens) {
  const std::span<const TokenId> actual = tokens.subspan(guess_start_);
  for (size_t i = 0; i < std::min(guess_.size(), actual.size()); ++i) {
    const bool hit = guess_[i] == actual[i];
    hit_rate_ += kNewHitWeight * (static_cast<float>(hit) - hit_rate_);
    if (!hit) break;
  }
}

std::vector<TokenId> PacedDrafter::Draft(std::span<const TokenId> tokens, int unseen, int count) {
  Score(tokens);
  int worthwhile = 0;
  float chance = hit_rate_;
  while (worthwhile < count && chance >= kLeastChance) {
    ++worthwhile;
    chance *= hit_rate_;
  }
  guess_ = drafter_->Propose(tokens, std::max(1, unseen + worthwhile));
  guess_start_ = tokens.size();
  const int end = std::min<int>(guess_.size(), unseen + worthwhile);
  return {guess_.begin() + std::min(unseen, end), guess_.begin() + end};
}

}  // namespace reprise
