// Made-up prompts and workers for the tests of routing.
#pragma once

#include <initializer_list>

#include "scheduler/routing/router.h"

namespace reprise {

inline constexpr absl::Time kStart = absl::UnixEpoch();

struct Passage {
  uint64_t text = 0;  // Equal numbers stand for equal text.
  int chunks = 0;
};

// The passages one after another, and ten more tokens.
inline PromptKeys PromptOf(std::initializer_list<Passage> passages) {
  PromptKeys prompt = {.grids = {{.chunk_tokens = 64}}};
  std::vector<IndexKey>& keys = prompt.grids.front().keys;
  for (const auto& [text, chunks] : passages) {
    for (int i = 0; i < chunks; ++i)
      keys.push_back(absl::HashOf(keys.empty() ? 0 : keys.back(), text));
    prompt.hash = absl::HashOf(prompt.hash, text, chunks);
  }
  prompt.tokens = static_cast<int>(keys.size()) * 64 + 10;
  return prompt;
}

inline void AddWorkers(Router& router, int workers, int slots = 64) {
  for (int i = 0; i < workers; ++i) {
    const WorkerShape shape = {.grid = CacheGrid(), .slots = slots, .capacity_tokens = 1 << 24};
    router.SetAvailable(router.AddWorker(shape), true);
  }
}

inline void StorePrompt(Router& router, int worker, const PromptKeys& prompt,
                        IndexedTier tier = IndexedTier::kDevice) {
  for (const IndexKey key : prompt.grids.front().keys) router.index().Store(worker, tier, key);
}

}  // namespace reprise
