#pragma once

#include <span>
#include <vector>

#include "kernels/cuda/ops/attention/shared_keys.h"
#include "kernels/cuda/runtime/step_view.h"

namespace reprise::cuda {

struct AttentionPlan {
  // Why there are prefill tasks, on a rank that has heads. All ranks get the same answers, so they
  // agree on which graph replays a step, if any does.
  bool has_long_sequences = false;
  bool shares_keys = false;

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
  int max_tasks() const { return 2 * max_rows_ + slots_; }
  int max_merges() const { return max_rows_; }

  // The result is valid until the next call.
  const AttentionPlan& Plan(const StepPlan& step);

 private:
  // A task is cut into its spans when it has more tiles than `share` of an average block's, plus
  // `margin` for what the merge costs.
  struct Balance {
    int blocks;
    double share;
    int margin;
  };

  // Empty unless sharing pays for its further kernels.
  std::vector<Sharer> ChooseSharers(const StepPlan& step) const;
  // The tasks that give a sequence's rows all their keys.
  std::vector<AttentionTask> WholeTasks(const StepSequence& sequence, int first_row) const;
  void PlanSharers(const StepPlan& step, std::span<const Sharer> sharers,
                   std::span<const int> first_rows);
  void Spread(std::vector<AttentionTask>& tasks, const Balance& balance);
  // Adds a task for each span of `whole`, and merges that put `earlier_slots` before their results.
  void CutIntoSpans(AttentionTask whole, int earlier_slots, std::vector<AttentionTask>& tasks);

  AttentionShape shape_;
  int multiprocessors_;
  int page_tokens_;
  int max_rows_;
  int slots_;
  int used_slots_ = 0;
  AttentionPlan plan_;
};

}  // namespace reprise::cuda
