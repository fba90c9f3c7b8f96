#pragma once

#include <cstdint>

#include "worker/draft/drafter.h"

namespace reprise {

// What followed each few tokens of one growing text. A call costs constant time for each token that
// is new to it.
class NgramIndex {
 public:
  // Guesses that the last few tokens will be followed by what followed them last time.
  Guess Continue(std::span<const TokenId> tokens, int count);

 private:
  void Index(std::span<const TokenId> tokens);
  int32_t& SlotOf(std::span<const TokenId> ngram);

  // By an n-gram's hash, the position after its latest occurrence, or 0. A collision overwrites.
  std::vector<int32_t> ends_;
  size_t indexed_ = 0;  // N-grams that end before this position are in the table.
};

// A DrafterFactory. The drafter keeps an NgramIndex for each sequence, and suits any model.
std::unique_ptr<Drafter> MakeNgramDrafter(Runner& runner);

}  // namespace reprise
