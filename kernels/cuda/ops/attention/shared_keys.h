// Finds the keys that several sequences of a step read from the same pages, such as those of a
// system prompt, so that one task can read them for all.
#pragma once

#include <span>
#include <vector>

#include "kernels/contract/step_plan.h"

namespace reprise::cuda {

// A sequence whose first keys another has too. Counts of keys are whole tiles, from earlier steps.
struct Sharer {
  int sequence = 0;
  int keys = 0;            // The most that it has in common with any other.
  int keys_with_next = 0;  // With the next in the list.
};

// Those of `candidates` that share keys, ordered so that all who share a prefix are neighbours.
std::vector<Sharer> FindSharers(const StepPlan& plan, int page_tokens, std::vector<int> candidates);

// Keys that neighbouring sharers all have: one span, the start of one, or whole spans from key 0.
struct SharedRun {
  int first_sharer = 0;
  int sharers = 0;
  int key_begin = 0;
  int key_end = 0;
};

// Covers each sharer's `keys` once, in ascending order. Spans merge as a left fold, so only a run
// from key 0 may have several, and it does while it stays within `leading_keys`.
std::vector<SharedRun> CoverWithRuns(std::span<const Sharer> sharers, int leading_keys);

}  // namespace reprise::cuda
