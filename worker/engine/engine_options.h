#pragma once

#include <algorithm>
#include <memory>

#include "common/cache/chunk_key.h"
#include "worker/constraint/lazy.h"
#include "worker/constraint/vocabulary.h"
#include "worker/draft/drafter.h"
#include "worker/model/model.h"

namespace reprise {

// None of these changes a bit of any answer.
struct EngineOptions {
  CacheGrid grid;
  bool prefix_cache = true;
  bool reuse_replies = true;

  int pages = 0;  // Of grid.chunk_tokens each. They hold at least max_context tokens.
  int max_context = 0;
  int slots = 16;          // Sequences that hold pages at once.
  int max_waiting = 1024;  // Requests beyond those.

  // The rows of a step while nothing decodes, and while something does. Prefill gets what decoding
  // leaves, in whole chunks, and always at least one chunk.
  int step_tokens = 256;
  int mixed_step_tokens = 128;

  // Steps launched before the first is awaited: 1 or kMaxStepsInFlight.
  int pipeline_depth = 1;

  DrafterFactory make_drafter;  // Empty: no drafts.
  int draft_tokens = 4;         // The most for one sequence in one step.
  int draft_step_tokens = 16;   // Drafts fill a step up to this many rows, which cost little.

  std::shared_ptr<Lazy<Vocabulary>> vocabulary;  // Null: no grammars, and no thinking budgets.
  int mask_threads = 1;

  // The least that the engine's runner must allow.
  RunnerLimits runner_limits() const {
    const int outputs = make_drafter ? std::max(slots, draft_step_tokens) : slots;
    return {.page_tokens = grid.chunk_tokens,
            .pages = pages,
            .max_context = max_context,
            .max_rows = std::max({step_tokens, mixed_step_tokens, outputs + grid.chunk_tokens}),
            .max_sequences = slots,
            .max_outputs = outputs};
  }
};

}  // namespace reprise
