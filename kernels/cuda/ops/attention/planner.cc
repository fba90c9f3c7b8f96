#include "kernels/cuda/ops/attention/planner.h"

#include <algorithm>
#include <utility>

#include "kernels/cuda/ops/attention/spans.h"

namespace reprise::cuda {
namespace {

// Enough for a turn of 128 tokens on 128k cached; about 280 MB at 32 heads of 128.
constexpr int kMostSlots = 17 << 10;
// The tiles of keys that sharing must spare. Fewer take less time than the two further kernels.
constexpr int kLeastSparedTiles = 96;

}  // namespace

bool AttentionPlan::has_decode_tasks() const {
  return std::ranges::any_of(by_shape,
                             [](const TaskLists& lists) { return !lists.decode.empty(); });
}

bool AttentionPlan::has_merges() const {
  return std::ranges::any_of(by_shape,
                             [](const TaskLists& lists) { return !lists.merges.empty(); });
}

AttentionPlanner::AttentionPlanner(const ProgramSpec& spec, int multiprocessors)
    : shapes_(spec.shapes.attention),
      multiprocessors_(multiprocessors),
      page_tokens_(spec.page_tokens),
      max_rows_(spec.max_rows),
      slots_(std::min<int64_t>(kMostSlots, int64_t{spec.max_rows} * SpanCount(spec.max_context))) {}

int64_t AttentionPlanner::max_bytes() const {
  // A row's open slot has two tasks, and a row without slots has one.
  const int64_t tasks = 2 * max_rows_ + slots_;
  return std::ssize(shapes_) * (tasks * sizeof(AttentionTask) + max_rows_ * sizeof(SpanMerge));
}

AttentionPlan AttentionPlanner::Plan(const StepPlan& step) const {
  const std::vector<Sharer> sharers = ChooseSharers(step);
  AttentionPlan plan = {.has_long_sequences = std::ranges::any_of(step.sequences, IsLong),
                        .shares_keys = !sharers.empty()};
  for (const AttentionShape& shape : shapes_) {
    plan.by_shape.push_back(PlanTasks(step, sharers, shape, multiprocessors_, slots_));
  }
  return plan;
}

std::vector<Sharer> AttentionPlanner::ChooseSharers(const StepPlan& step) const {
  std::vector<int> candidates;
  int free_slots = slots_;
  for (int i = 0; i < std::ssize(step.sequences); ++i) {
    const StepSequence& sequence = step.sequences[i];
    const int slots = sequence.rows * SpanCount(sequence.first_position + sequence.rows);
    if (IsLong(sequence) || slots > free_slots) continue;
    free_slots -= slots;
    candidates.push_back(i);
  }
  std::vector<Sharer> sharers = FindSharers(step, page_tokens_, std::move(candidates));
  int spared_tiles = 0;
  for (const Sharer& sharer : sharers) spared_tiles += sharer.keys_with_next / kLongestKeyTile;
  if (spared_tiles < kLeastSparedTiles) sharers.clear();
  return sharers;
}

}  // namespace reprise::cuda
