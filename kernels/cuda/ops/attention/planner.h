#pragma once

#include <array>
#include <vector>

#include "kernels/cuda/ops/attention/task_planner.h"

namespace reprise::cuda {

struct AttentionPlan {
  // Why there are prefill tasks. These do not depend on a rank's heads, so all ranks agree on which
  // graph replays a step, if any does.
  bool has_long_sequences = false;
  bool shares_keys = false;

  bool pairs_prefill_tasks = false;  // As Attention::paired, for every shape.

  std::vector<TaskLists> by_shape;  // As in LayerShapes::attention.

  bool has_decode_tasks() const;
  bool has_merges() const;
  std::array<int, kMaxAttentionShapes> waves() const;  // For each shape in FP8.
};

// Plans a step's attention for all of a program's layers. No choice made here can change a bit.
class AttentionPlanner {
 public:
  AttentionPlanner(const ProgramSpec& spec, const Queue& queue);

  // Partial slots that a shape's tasks may use. Past these, rows keep all their spans in one task.
  int slots() const { return slots_; }
  // A bound on the bytes of a plan's lists.
  int64_t max_bytes() const;

  AttentionPlan Plan(const StepPlan& step) const;

 private:
  // Empty unless sharing pays for its further kernels.
  std::vector<Sharer> ChooseSharers(const StepPlan& step) const;

  ProgramSpec spec_;
  Queue queue_;
  int slots_;
};

}  // namespace reprise::cuda
