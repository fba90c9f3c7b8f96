#pragma once

#include <utility>

#include "worker/draft/drafter.h"

namespace reprise {

// Lets a drafter's guesses into a step only as far as they have lately been right. Guesses are
// scored whether or not they were run, so a drafter that never hits never costs a row.
class PacedDrafter {
 public:
  explicit PacedDrafter(std::unique_ptr<Drafter> drafter) : drafter_(std::move(drafter)) {}

  // Up to `count` drafts to follow `tokens` and then `unseen` more, picked but not yet known here.
  std::vector<TokenId> Draft(std::span<const TokenId> tokens, int unseen, int count);

 private:
  void Score(std::span<const TokenId> tokens);

  std::unique_ptr<Drafter> drafter_;
  std::vector<TokenId> guess_;  // The latest, which begins at position guess_start_.
  size_t guess_start_ = 0;
  float hit_rate_ = 0.25F;  // A moving average over guessed tokens.
};

}  // namespace reprise
