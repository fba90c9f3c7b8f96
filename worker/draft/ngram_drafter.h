#pragma once

#include <cstdint>

#include "worker/draft/drafter.h"

namespace reprise {

// Guesses that the last few tokens will be followed by what followed them last time. A call costs
// constant time for each token that is new to it.
class NgramDrafter final : public Drafter {
 public:
  std::vector<TokenId> Propose(std::span<const TokenId> tokens, int count) override;

 private:
  void Index(std::span<const TokenId> tokens);
  int32_t& SlotOf(std::span<const TokenId> ngram);

  // By an n-gram's hash, the position after its latest occurrence, or 0. A collision overwrites.
  std::vector<int32_t> ends_;
  size_t indexed_ = 0;  // N-grams that end before this position are in the table.
};

}  // namespace reprise
