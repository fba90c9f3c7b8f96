#include "kernels/cuda/ops/attention/task_planner.h"

#include <algorithm>
#include <iterator>
#include <tuple>
#include <utility>

#include "kernels/cuda/ops/attention/attention.h"

namespace reprise::cuda {
namespace {

int SpansOf(const AttentionTask& task) {
  return SpanCount(task.key_end) - SpanCount(task.key_begin + 1) + 1;
}

// Tasks that resume a span come last, since they wait for the prefill kernel.
void SortLongestFirst(std::vector<AttentionTask>& tasks) {
  std::ranges::sort(tasks, std::greater{}, [](const AttentionTask& task) {
    return std::tuple(!task.resumes, task.key_end - task.key_begin, task.key_begin, task.first_row,
                      task.first_merge);
  });
}

class TaskPlanner {
 public:
  TaskPlanner(const AttentionShape& shape, const Queue& queue, int slots)
      : shape_(shape),
        multiprocessors_(queue.multiprocessors),
        decode_blocks_(ResidentDecodeBlocks(queue, shape)),
        side_by_side_(queue.hopper && queue.overlaps),
        slots_(slots) {}

  TaskLists Plan(const StepPlan& step, std::span<const Sharer> sharers) &&;

 private:
  // A task is cut into its spans when it has more tiles than `share` of an average block's, plus
  // `margin` for what the merge costs.
  struct Balance {
    int blocks;
    double share;
    int margin;
  };

  int TilesOf(const AttentionTask& task) const {
    return CeilDiv(task.key_end - task.key_begin, KeyTile(shape_.head_dim));
  }
  // The tasks that give a sequence's rows all their keys.
  std::vector<AttentionTask> WholeTasks(const StepSequence& sequence, int first_row) const;
  // The tiles that a prefill task can take at no cost, while the decode kernel runs beside it.
  int HiddenTiles(const StepPlan& step, std::span<const Sharer> sharers) const;
  void PlanSharers(const StepPlan& step, std::span<const Sharer> sharers,
                   std::span<const int> first_rows, int hidden_tiles);
  void Spread(std::vector<AttentionTask>& tasks, const Balance& balance);
  // Adds a task for each span of `whole`, and merges that put `earlier_slots` before their results.
  void CutIntoSpans(AttentionTask whole, int earlier_slots, std::vector<AttentionTask>& tasks);

  const AttentionShape shape_;
  const int multiprocessors_;
  const int decode_blocks_;
  const bool side_by_side_;
  const int slots_;
  int used_slots_ = 0;
  TaskLists lists_;
};

TaskLists TaskPlanner::Plan(const StepPlan& step, std::span<const Sharer> sharers) && {
  std::vector<bool> shares(step.sequences.size());
  for (const Sharer& sharer : sharers) shares[sharer.sequence] = true;
  std::vector<int> first_rows = {0};
  for (size_t i = 0; i < step.sequences.size(); ++i) {
    const StepSequence& sequence = step.sequences[i];
    first_rows.push_back(first_rows[i] + sequence.rows);
    if (shares[i]) continue;
    std::ranges::copy(WholeTasks(sequence, first_rows[i]),
                      std::back_inserter(IsLong(sequence) ? lists_.prefill : lists_.decode));
  }
  const int hidden_tiles = HiddenTiles(step, sharers);
  PlanSharers(step, sharers, first_rows, hidden_tiles);
  Spread(lists_.decode, {.blocks = decode_blocks_, .share = 1, .margin = 5});
  Spread(lists_.prefill,
         {.blocks = multiprocessors_, .share = 1.25, .margin = std::max(6, hidden_tiles)});
  return std::move(lists_);
}

int TaskPlanner::HiddenTiles(const StepPlan& step, std::span<const Sharer> sharers) const {
  if (!side_by_side_) return 0;
  double tiles = 0;
  for (const AttentionTask& task : lists_.decode) tiles += TilesOf(task);
  for (const Sharer& sharer : sharers) {
    const int own_keys = step.sequences[sharer.sequence].first_position - SpanEnd(sharer.keys - 1);
    tiles += CeilDiv(std::max(own_keys, 0), KeyTile(shape_.head_dim));
  }
  // A multiprocessor's share of memory's bandwidth brings a tile of bf16 in the time that the
  // prefill kernel takes for two. Half of that time is left for the decode blocks that start late.
  return static_cast<int>(tiles * shape_.kv_heads / multiprocessors_);
}

std::vector<AttentionTask> TaskPlanner::WholeTasks(const StepSequence& sequence,
                                                   int first_row) const {
  std::vector<AttentionTask> tasks;
  const int tile = KeyTile(shape_.head_dim);
  const int task_tokens = (IsLong(sequence) ? kPrefillRows : kDecodeRows) / shape_.group();
  for (int done = 0; done < sequence.rows; done += task_tokens) {
    const int tokens = std::min(task_tokens, sequence.rows - done);
    const int first_position = LastKey(shape_, sequence, done);
    tasks.push_back({.first_row = first_row + done,
                     .tokens = tokens,
                     .first_position = first_position,
                     .first_page = sequence.first_page,
                     .key_begin = shape_.FirstKey(first_position) / tile * tile,
                     .key_end = LastKey(shape_, sequence, done + tokens - 1) + 1,
                     .old_keys = sequence.first_position});
  }
  return tasks;
}

void TaskPlanner::PlanSharers(const StepPlan& step, std::span<const Sharer> sharers,
                              std::span<const int> first_rows, int hidden_tiles) {
  const int task_tokens = kPrefillRows / shape_.group();
  std::vector<int> first_merges = {0};
  double task_keys = 0;
  int longest_span = 0;
  for (const Sharer& sharer : sharers) {
    const int rows = step.sequences[sharer.sequence].rows;
    first_merges.push_back(first_merges.back() + rows);
    task_keys += static_cast<double>(rows) * sharer.keys / task_tokens;
    longest_span = std::max(longest_span, SpanLength(sharer.keys - 1));
  }
  // A long leading run spares slots, but past half a block's share it unbalances the blocks,
  // unless some other task is as long.
  const int leading_keys =
      std::max({longest_span, hidden_tiles * KeyTile(shape_.head_dim),
                static_cast<int>(0.55 * task_keys * shape_.kv_heads / multiprocessors_)});

  std::vector<int> finished_slots(sharers.size());
  for (const SharedRun& run : CoverWithRuns(sharers, leading_keys)) {
    const int end = first_merges[run.first_sharer + run.sharers];
    for (int first = first_merges[run.first_sharer]; first < end; first += task_tokens) {
      lists_.prefill.push_back(
          {.tokens = std::min(task_tokens, end - first),
           .first_position = run.key_end,
           .first_page = step.sequences[sharers[run.first_sharer].sequence].first_page,
           .key_begin = run.key_begin,
           .key_end = run.key_end,
           .first_slot = finished_slots[run.first_sharer],
           .first_merge = first});
    }
    if (!StartsSpan(run.key_end)) continue;
    for (int& slots : std::span(finished_slots).subspan(run.first_sharer, run.sharers)) ++slots;
  }
  for (size_t i = 0; i < sharers.size(); ++i) {
    const int sequence = sharers[i].sequence;
    for (AttentionTask rest : WholeTasks(step.sequences[sequence], first_rows[sequence])) {
      rest.key_begin = sharers[i].keys;
      rest.resumes = !StartsSpan(rest.key_begin);
      CutIntoSpans(rest, finished_slots[i], lists_.decode);
    }
  }
}

void TaskPlanner::Spread(std::vector<AttentionTask>& tasks, const Balance& balance) {
  double tiles = 0;
  for (const AttentionTask& task : tasks) tiles += TilesOf(task);
  const double most_tiles =
      balance.share * tiles * shape_.kv_heads / balance.blocks + balance.margin;

  SortLongestFirst(tasks);  // The longest have first claim on the slots.
  if (tasks.empty() || TilesOf(tasks.front()) <= most_tiles) return;
  for (const AttentionTask& task : std::exchange(tasks, {})) {
    const int spans = task.first_slot < 0 && TilesOf(task) > most_tiles ? SpansOf(task) : 1;
    if (spans > 1 && used_slots_ + task.tokens * spans <= slots_) {
      CutIntoSpans(task, /*earlier_slots=*/0, tasks);
    } else {
      tasks.push_back(task);
    }
  }
  SortLongestFirst(tasks);
}

void TaskPlanner::CutIntoSpans(AttentionTask whole, int earlier_slots,
                               std::vector<AttentionTask>& tasks) {
  const int slots = earlier_slots + SpansOf(whole);
  AttentionTask part = whole;
  part.slots_per_token = slots;
  for (int slot = earlier_slots; slot < slots; ++slot, part.key_begin = part.key_end) {
    part.key_end = std::min(whole.key_end, SpanEnd(part.key_begin));
    part.first_slot = used_slots_ + slot;
    tasks.push_back(part);
    part.resumes = false;
  }
  for (int token = 0; token < whole.tokens; ++token, used_slots_ += slots) {
    lists_.merges.push_back({whole.first_row + token, used_slots_, slots});
  }
}

}  // namespace

TaskLists PlanTasks(const StepPlan& step, std::span<const Sharer> sharers,
                    const AttentionShape& shape, const Queue& queue, int slots) {
  // Windows soon leave a shared prefix behind.
  if (shape.window != kNoWindow) sharers = {};
  return TaskPlanner(shape, queue, slots).Plan(step, sharers);
}

}  // namespace reprise::cuda
