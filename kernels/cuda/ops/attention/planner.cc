#include "kernels/cuda/ops/attention/planner.h"

#include <algorithm>

#include "kernels/cuda/ops/attention/attention.h"
#include "kernels/cuda/ops/attention/spans.h"

namespace reprise::cuda {
namespace {

// Up to this many rows of a sequence, as when drafts are checked, are the decode kernel's.
constexpr int kMostDecodeTokens = 8;
// Enough for a turn of 128 tokens on 128k cached; about 280 MB at 32 heads of 128.
constexpr int kMostSlots = 17 << 10;

int TilesOf(const AttentionTask& task) { return CeilDiv(task.key_end - task.key_begin, kKeyTile); }

void SortLongestFirst(std::vector<AttentionTask>& tasks) {
  std::ranges::sort(tasks, std::greater{}, [](const AttentionTask& task) {
    return std::tuple(task.key_end - task.key_begin, task.key_begin, task.first_row);
  });
}

}  // namespace

AttentionPlanner::AttentionPlanner(const ProgramSpec& spec, int multiprocessors)
    : shape_(spec.shapes.attention.empty() ? AttentionShape{} : spec.shapes.attention.front()),
      multiprocessors_(multiprocessors),
      max_rows_(spec.max_rows),
      slots_(std::min<int64_t>(kMostSlots, int64_t{spec.max_rows} * SpanCount(spec.max_context))) {}

bool AttentionPlanner::NeedsPrefill(std::span<const StepSequence> sequences) {
  return std::ranges::any_of(
      sequences, [](int rows) { return rows > kMostDecodeTokens; }, &StepSequence::rows);
}

const AttentionPlan& AttentionPlanner::Plan(std::span<const StepSequence> sequences) {
  plan_.decode_tasks.clear();
  plan_.prefill_tasks.clear();
  plan_.merges.clear();
  used_slots_ = 0;
  if (shape_.heads == 0) return plan_;

  int first_row = 0;
  for (const StepSequence& sequence : sequences) {
    const bool decode = sequence.rows <= kMostDecodeTokens;
    const int task_tokens = (decode ? kDecodeRows : kPrefillRows) / shape_.group();
    for (int done = 0; done < sequence.rows; done += task_tokens) {
      const int tokens = std::min(task_tokens, sequence.rows - done);
      (decode ? plan_.decode_tasks : plan_.prefill_tasks)
          .push_back({.first_row = first_row + done,
                      .tokens = tokens,
                      .first_position = sequence.first_position + done,
                      .first_page = sequence.first_page,
                      .key_end = sequence.first_position + done + tokens,
                      .old_keys = sequence.first_position});
    }
    first_row += sequence.rows;
  }
  Spread(plan_.decode_tasks,
         {.blocks = kDecodeBlocksPerMultiprocessor * multiprocessors_, .share = 1, .margin = 5});
  Spread(plan_.prefill_tasks, {.blocks = multiprocessors_, .share = 1.25, .margin = 6});
  return plan_;
}

void AttentionPlanner::Spread(std::vector<AttentionTask>& tasks, const Balance& balance) {
  double tiles = 0;
  for (const AttentionTask& task : tasks) tiles += TilesOf(task);
  const double most_tiles =
      balance.share * tiles * shape_.kv_heads / balance.blocks + balance.margin;

  SortLongestFirst(tasks);  // The longest have first claim on the slots.
  const size_t whole_tasks = tasks.size();
  for (size_t i = 0; i < whole_tasks && TilesOf(tasks[i]) > most_tiles; ++i) {
    const int spans = SpanCount(tasks[i].key_end);
    if (spans > 1 && used_slots_ + tasks[i].tokens * spans <= slots_) CutIntoSpans(i, spans, tasks);
  }
  if (tasks.size() > whole_tasks) SortLongestFirst(tasks);
}

void AttentionPlanner::CutIntoSpans(size_t index, int spans, std::vector<AttentionTask>& tasks) {
  const AttentionTask whole = tasks[index];
  AttentionTask part = whole;
  part.slots_per_token = spans;
  for (int span = 0; span < spans; ++span, part.key_begin = part.key_end) {
    part.key_end = std::min(whole.key_end, part.key_begin + SpanLength(part.key_begin));
    part.first_slot = used_slots_ + span;
    (span == 0 ? tasks[index] : tasks.emplace_back()) = part;
  }
  for (int token = 0; token < whole.tokens; ++token, used_slots_ += spans) {
    plan_.merges.push_back({whole.first_row + token, used_slots_, spans});
  }
}

}  // namespace reprise::cuda
