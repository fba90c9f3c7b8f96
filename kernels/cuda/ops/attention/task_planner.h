// Divides the attention of layers of one shape into tasks that fill the GPU.
#pragma once

#include <span>
#include <vector>

#include "kernels/cuda/ops/attention/widening.h"
#include "kernels/cuda/runtime/queue.h"
#include "kernels/cuda/runtime/step_view.h"

namespace reprise::cuda {

// Up to eight rows of a sequence, as when drafts are checked, are the decode kernel's.
inline bool IsLong(const StepSequence& sequence) { return sequence.rows > 8; }

// AttentionTasks on the host.
struct TaskLists {
  std::vector<AttentionTask> decode;
  std::vector<AttentionTask> prefill;
  std::vector<SpanMerge> merges;
  Widening widening;  // Empty in bf16.
};

// Uses up to `slots` partial slots, which are enough for all spans of `sharers`.
TaskLists PlanTasks(const StepPlan& step, std::span<const Sharer> sharers,
                    const AttentionShape& shape, const Queue& queue, int slots);

}  // namespace reprise::cuda
