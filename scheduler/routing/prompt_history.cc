#include "scheduler/routing/prompt_history.h"

#include <cmath>

namespace reprise {

int PromptHistory::NoteTurn(std::span<const IndexKey> keys) {
  if (keys.empty()) return 0;
  int earlier_turns = 0;
  for (size_t depth = keys.size(); depth > 0; --depth) {
    const IndexKey key = keys[depth - 1];
    End& end = ends_[key % kEntries];
    if (end.key != key) continue;
    // A short prompt may end where a system prompt does. Not all that follow are its next turn.
    if (end.extensions < kPrivateForks) {
      ++end.extensions;
      earlier_turns = end.turns;
    }
    break;
  }
  End& end = ends_[keys.back() % kEntries];
  if (end.key != keys.back()) end = {.key = keys.back(), .turns = earlier_turns + 1};
  return earlier_turns;
}

void PromptHistory::NoteFork(IndexKey last, uint64_t prompt_hash, absl::Time now) {
  Fork& fork = forks_[last % kEntries];
  if (fork.key == last && fork.prompt_hash == prompt_hash) return;
  fork = {
      .key = last, .prompt_hash = prompt_hash, .count = Forks(last, now) + 1, .counted_at = now};
}

double PromptHistory::Forks(IndexKey last, absl::Time now) const {
  constexpr absl::Duration kHalfLife = absl::Minutes(2);
  const Fork& fork = forks_[last % kEntries];
  if (fork.key != last) return 0;
  return fork.count * std::exp2(-absl::FDivDuration(now - fork.counted_at, kHalfLife));
}

}  // namespace reprise
