#pragma once

#include <span>
#include <vector>

#include "kernels/cuda/runtime/step_view.h"

namespace reprise::cuda {

struct AttentionPlan {
  std::vector<AttentionTask> decode_tasks;
  std::vector<AttentionTask> prefill_tasks;
  std::vector<SpanMerge> merges;
};

// Divides a step's attention into tasks that fill the GPU. No choice made here can change a bit.
class AttentionPlanner {
 public:
  AttentionPlanner(const ProgramSpec& spec, int multiprocessors);

  // Of the program's layers with attention. It has no heads if the rank has none.
  const AttentionShape& shape() const { return shape_; }

  // Partial slots that a plan may use. Past these, rows keep all their spans in one task.
  int slots() const { return slots_; }
  // Bounds on a plan: its tasks of both kinds together, and its merges.
  int max_tasks() const { return max_rows_ + slots_; }
  int max_merges() const { return max_rows_; }

  // Whether Plan gives prefill tasks, on a rank that has heads. All ranks get the same answer, so
  // they agree on whether a step is replayed from a graph.
  static bool NeedsPrefill(std::span<const StepSequence> sequences);

  // The result is valid until the next call.
  const AttentionPlan& Plan(std::span<const StepSequence> sequences);

 private:
  // A task is cut into its spans when it has more tiles than `share` of an average block's, plus
  // `margin` for what the merge costs.
  struct Balance {
    int blocks;
    double share;
    int margin;
  };

  void Spread(std::vector<AttentionTask>& tasks, const Balance& balance);
  void CutIntoSpans(size_t index, int spans, std::vector<AttentionTask>& tasks);

  AttentionShape shape_;
  int multiprocessors_;
  int max_rows_;
  int slots_;
  int used_slots_ = 0;
  AttentionPlan plan_;
};

}  // namespace reprise::cuda
