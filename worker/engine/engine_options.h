#pragma once

#include <algorithm>
#include <memory>

#include "common/base/ceil_div.h"
#include "common/cache/chunk_key.h"
#include "worker/constraint/lazy.h"
#include "worker/constraint/vocabulary.h"
#include "worker/draft/drafter.h"
#include "worker/model/model.h"

namespace reprise {

// With recurrent state. A step's rows then fit among the recent ones, and into less than a chunk.
inline constexpr int kMostDraftsWithState = kStateBlock - 2;

// None of these changes a bit of any answer.
struct EngineOptions {
  CacheGrid grid;  // Its windows and states are the model's.
  bool prefix_cache = true;
  bool reuse_replies = true;

  int pages = 0;  // Of grid.chunk_tokens each. At least PagesFor(max_context).
  int max_context = 0;
  int slots = 16;          // Sequences that hold pages at once.
  int max_waiting = 1024;  // Requests beyond those.

  // The rows of a step while nothing decodes, and while something does. Prefill gets what decoding
  // leaves, in whole chunks, and always at least one chunk.
  int step_tokens = 256;
  int mixed_step_tokens = 128;

  // Steps launched before the first is awaited: 1 or kMaxStepsInFlight.
  int pipeline_depth = 1;

  DrafterFactory make_drafter;      // Empty: no drafts.
  int draft_tokens = 4;             // The most for one sequence in one step.
  int draft_step_tokens = 16;       // Drafts fill a step up to this many rows, which cost little.
  float least_draft_chance = 0.4F;  // Of being kept, for a draft to be worth a row.

  std::shared_ptr<Lazy<Vocabulary>> vocabulary;  // Null: no grammars, and no thinking budgets.
  int mask_threads = 1;

  int64_t adapter_bytes = 0;  // Of each rank's device. A multiple of kAdapterAlignment.

  // The chunks that a sequence holds in each window table while it prefills: the window before its
  // last two boundaries, and a step.
  int window_span() const {
    return grid.window_chunks() + 1 + CeilDiv(step_tokens, grid.chunk_tokens);
  }
  // What it needs for recurrent state: one to run with, one to resume from and one to save.
  int state_span() const { return grid.states.running_pages() + 2 * grid.states.tables; }
  // The most pages that a sequence of this length needs at once.
  int64_t PagesFor(int length) const {
    const int64_t chunks = (length - 1) / grid.chunk_tokens + 1;
    return chunks + grid.windows.tables * std::min<int64_t>(chunks, window_span()) + state_span();
  }
  // The longest sequence that the pool can hold.
  int64_t LongestSequence() const {
    const int rest = pages - state_span();
    const int chunks = std::max(rest / grid.tables(), rest - grid.windows.tables * window_span());
    return int64_t{chunks} * grid.chunk_tokens;
  }
  // How the room in pages is reported: as the tokens that it would hold with the rows of every
  // layer.
  int64_t TokensIn(int64_t some_pages) const {
    return some_pages * grid.chunk_tokens / grid.tables();
  }

  // The least that the engine's runner must allow.
  RunnerLimits runner_limits() const {
    // Even without drafts, the head should take that many scored rows at a time.
    const int outputs = std::max(slots, draft_step_tokens);
    return {.page_tokens = grid.chunk_tokens,
            .pages = pages,
            .max_context = max_context,
            .max_rows = std::max({step_tokens, mixed_step_tokens, outputs + grid.chunk_tokens}),
            .max_sequences = slots,
            .max_outputs = outputs,
            .adapter_bytes = adapter_bytes};
  }
};

}  // namespace reprise
