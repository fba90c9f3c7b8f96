#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "common/base/token.h"

namespace reprise {

// Guesses how one sequence goes on. A guess is kept only if it equals the model's own pick, so a
// drafter changes the speed and never the answer.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // Up to `count` ids of the vocabulary that may follow `tokens`. From one call to the next
  // `tokens` only grows.
  virtual std::vector<TokenId> Propose(std::span<const TokenId> tokens, int count) = 0;
};

using DrafterFactory = std::function<std::unique_ptr<Drafter>()>;

}  // namespace reprise
