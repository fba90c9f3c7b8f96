// Many tasks of a prefill read each key, so the pages of an FP8 cache are widened once for them
// all, into scratch pages. Where those are too few for a step, its tasks run in waves.
#pragma once

#include <span>
#include <vector>

#include "kernels/cuda/ops/attention/shared_keys.h"
#include "kernels/cuda/runtime/step_view.h"

namespace reprise::cuda {

// The scratch pages for layers of `shape`. They hold what any one sequence reads, and there are
// none if it is in bf16.
KvLayout WidenedLayout(const ProgramSpec& spec, const AttentionShape& shape);

// The first of `sharers`, as many as one wave can serve. A graph has no more than one.
std::vector<Sharer> SharersOfOneWave(std::span<const Sharer> sharers, const KvLayout& widened);

// As in AttentionTasks.
struct Widening {
  std::vector<WideningWave> waves;
  std::vector<int32_t> sources;
  std::vector<int32_t> tables;
};

// Sorts `tasks` by wave and turns them to the widened tables. There is at least one wave.
Widening PlanWidening(const StepPlan& step, const KvLayout& widened,
                      std::vector<AttentionTask>& tasks);

}  // namespace reprise::cuda
