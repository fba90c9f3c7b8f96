#include "kernels/cuda/ops/attention/planner.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "kernels/cuda/ops/attention/attention.h"
#include "kernels/cuda/ops/attention/spans.h"

namespace reprise::cuda {
namespace {

// Up to this many rows of a sequence, as when drafts are checked, are the decode kernel's.
constexpr int kMostDecodeTokens = 8;
// Enough for a turn of 128 tokens on 128k cached; about 280 MB at 32 heads of 128.
constexpr int kMostSlots = 17 << 10;
// The tiles of keys that sharing must spare. Fewer take less time than the two further kernels.
constexpr int kLeastSparedTiles = 96;

bool IsLong(const StepSequence& sequence) { return sequence.rows > kMostDecodeTokens; }

int TilesOf(const AttentionTask& task) { return CeilDiv(task.key_end - task.key_begin, kKeyTile); }

void SortLongestFirst(std::vector<AttentionTask>& tasks) {
  std::ranges::sort(tasks, std::greater{}, [](const AttentionTask& task) {
    return std::tuple(task.key_end - task.key_begin, task.key_begin, task.first_row,
                      task.first_merge);
  });
}

}  // namespace

AttentionPlanner::AttentionPlanner(const ProgramSpec& spec, int multiprocessors)
    : shape_(spec.shapes.attention.empty() ? AttentionShape{} : spec.shapes.attention.front()),
      multiprocessors_(multiprocessors),
      page_tokens_(spec.page_tokens),
      max_rows_(spec.max_rows),
      slots_(std::min<int64_t>(kMostSlots, int64_t{spec.max_rows} * SpanCount(spec.max_context))) {}

const AttentionPlan& AttentionPlanner::Plan(const StepPlan& step) {
  const std::vector<Sharer> sharers = ChooseSharers(step);
  plan_.has_long_sequences = std::ranges::any_of(step.sequences, IsLong);
  plan_.shares_keys = !sharers.empty();
  plan_.decode_tasks.clear();
  plan_.prefill_tasks.clear();
  plan_.merges.clear();
  used_slots_ = 0;
  if (shape_.heads == 0) return plan_;

  std::vector<bool> shares(step.sequences.size());
  for (const Sharer& sharer : sharers) shares[sharer.sequence] = true;
  std::vector<int> first_rows = {0};
  for (size_t i = 0; i < step.sequences.size(); ++i) {
    const StepSequence& sequence = step.sequences[i];
    first_rows.push_back(first_rows[i] + sequence.rows);
    if (shares[i]) continue;
    std::ranges::copy(
        WholeTasks(sequence, first_rows[i]),
        std::back_inserter(IsLong(sequence) ? plan_.prefill_tasks : plan_.decode_tasks));
  }
  PlanSharers(step, sharers, first_rows);
  Spread(plan_.decode_tasks,
         {.blocks = kDecodeBlocksPerMultiprocessor * multiprocessors_, .share = 1, .margin = 5});
  Spread(plan_.prefill_tasks, {.blocks = multiprocessors_, .share = 1.25, .margin = 6});
  return plan_;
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
  for (const Sharer& sharer : sharers) spared_tiles += sharer.keys_with_next / kKeyTile;
  if (spared_tiles < kLeastSparedTiles) sharers.clear();
  return sharers;
}

std::vector<AttentionTask> AttentionPlanner::WholeTasks(const StepSequence& sequence,
                                                        int first_row) const {
  std::vector<AttentionTask> tasks;
  const int task_tokens = (IsLong(sequence) ? kPrefillRows : kDecodeRows) / shape_.group();
  for (int done = 0; done < sequence.rows; done += task_tokens) {
    const int tokens = std::min(task_tokens, sequence.rows - done);
    tasks.push_back({.first_row = first_row + done,
                     .tokens = tokens,
                     .first_position = sequence.first_position + done,
                     .first_page = sequence.first_page,
                     .key_end = sequence.first_position + done + tokens,
                     .old_keys = sequence.first_position});
  }
  return tasks;
}

void AttentionPlanner::PlanSharers(const StepPlan& step, std::span<const Sharer> sharers,
                                   std::span<const int> first_rows) {
  const int task_tokens = kPrefillRows / shape_.group();
  std::vector<int> first_merges = {0};
  double task_keys = 0;
  for (const Sharer& sharer : sharers) {
    const int rows = step.sequences[sharer.sequence].rows;
    first_merges.push_back(first_merges.back() + rows);
    task_keys += static_cast<double>(rows) * sharer.keys / task_tokens;
  }
  // A long leading run spares slots, but past half a block's share it unbalances the blocks.
  const auto leading_keys = static_cast<int>(0.55 * task_keys * shape_.kv_heads / multiprocessors_);

  std::vector<int> finished_slots(sharers.size());
  for (const SharedRun& run : CoverWithRuns(sharers, leading_keys)) {
    const int end = first_merges[run.first_sharer + run.sharers];
    for (int first = first_merges[run.first_sharer]; first < end; first += task_tokens) {
      plan_.prefill_tasks.push_back(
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
      CutIntoSpans(rest, finished_slots[i], plan_.decode_tasks);
    }
  }
}

void AttentionPlanner::Spread(std::vector<AttentionTask>& tasks, const Balance& balance) {
  double tiles = 0;
  for (const AttentionTask& task : tasks) tiles += TilesOf(task);
  const double most_tiles =
      balance.share * tiles * shape_.kv_heads / balance.blocks + balance.margin;

  SortLongestFirst(tasks);  // The longest have first claim on the slots.
  if (tasks.empty() || TilesOf(tasks.front()) <= most_tiles) return;
  for (const AttentionTask& task : std::exchange(tasks, {})) {
    const int spans =
        task.first_slot < 0 && TilesOf(task) > most_tiles ? SpanCount(task.key_end) : 1;
    if (spans > 1 && used_slots_ + task.tokens * spans <= slots_) {
      CutIntoSpans(task, /*earlier_slots=*/0, tasks);
    } else {
      tasks.push_back(task);
    }
  }
  SortLongestFirst(tasks);
}

void AttentionPlanner::CutIntoSpans(AttentionTask whole, int earlier_slots,
                                    std::vector<AttentionTask>& tasks) {
  const int slots = earlier_slots + SpanCount(whole.key_end) - SpanCount(whole.key_begin + 1) + 1;
  AttentionTask part = whole;
  part.slots_per_token = slots;
  for (int slot = earlier_slots; slot < slots; ++slot, part.key_begin = part.key_end) {
    part.key_end = std::min(whole.key_end, SpanEnd(part.key_begin));
    part.first_slot = used_slots_ + slot;
    tasks.push_back(part);
  }
  for (int token = 0; token < whole.tokens; ++token, used_slots_ += slots) {
    plan_.merges.push_back({whole.first_row + token, used_slots_, slots});
  }
}

}  // namespace reprise::cuda
