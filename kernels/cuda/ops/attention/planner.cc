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

// For the tasks of one sequence. Those that end in the same run of `keys` load the same.
bool ComeInPairs(std::span<const AttentionTask> tasks, int keys) {
  const auto loads = [&](size_t i) {
    return std::pair(tasks[i].key_begin, CeilDiv(tasks[i].key_end, keys));
  };
  for (size_t i = 0; i < tasks.size(); i += 2) {
    if (i + 1 == tasks.size() || loads(i) != loads(i + 1)) return false;
  }
  return true;
}

}  // namespace

bool AttentionPlan::has_decode_tasks() const {
  return std::ranges::any_of(by_shape,
                             [](const TaskLists& lists) { return !lists.decode.empty(); });
}

bool AttentionPlan::has_merges() const {
  return std::ranges::any_of(by_shape,
                             [](const TaskLists& lists) { return !lists.merges.empty(); });
}

std::array<int, kMaxAttentionShapes> AttentionPlan::waves() const {
  std::array<int, kMaxAttentionShapes> counts = {};
  std::ranges::transform(by_shape, counts.begin(), [](const TaskLists& lists) {
    return static_cast<int>(lists.widening.waves.size());
  });
  return counts;
}

AttentionPlanner::AttentionPlanner(const ProgramSpec& spec, const Queue& queue)
    : spec_(spec),
      queue_(queue),
      slots_(std::min<int64_t>(kMostSlots, int64_t{spec.max_rows} * SpanCount(spec.max_context))) {}

int64_t AttentionPlanner::max_bytes() const {
  // A row's open slot has two tasks, and a row without slots has one.
  const int64_t tasks = 2 * spec_.max_rows + slots_;
  int64_t bytes = 0;
  for (const AttentionShape& shape : spec_.shapes.attention) {
    bytes += tasks * sizeof(AttentionTask) + spec_.max_rows * sizeof(SpanMerge);
    bytes += spec_.max_sequences *
             (sizeof(WideningWave) + 2 * sizeof(int32_t) * WidenedLayout(spec_, shape).pages);
  }
  return bytes;
}

AttentionPlan AttentionPlanner::Plan(const StepPlan& step) const {
  const std::vector<Sharer> sharers = ChooseSharers(step);
  AttentionPlan plan = {.has_long_sequences = std::ranges::any_of(step.sequences, IsLong),
                        .shares_keys = !sharers.empty()};
  for (const AttentionShape& shape : spec_.shapes.attention) {
    if (shape.format == KvFormat::kBf16) {
      plan.by_shape.push_back(PlanTasks(step, sharers, shape, queue_, slots_));
      continue;
    }
    const KvLayout widened = WidenedLayout(spec_, shape);
    TaskLists& lists = plan.by_shape.emplace_back(
        PlanTasks(step, SharersOfOneWave(sharers, widened), shape, queue_, slots_));
    lists.widening = PlanWidening(step, widened, lists.prefill);
  }
  plan.pairs_prefill_tasks = plan.has_long_sequences && step.sequences.size() == 1;
  for (size_t i = 0; plan.pairs_prefill_tasks && i < plan.by_shape.size(); ++i) {
    const int tile = KeyTile(spec_.shapes.attention[i].head_dim);
    plan.pairs_prefill_tasks =
        ComeInPairs(plan.by_shape[i].prefill, std::min(tile, spec_.page_tokens));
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
  std::vector<Sharer> sharers = FindSharers(step, spec_.page_tokens, std::move(candidates));
  int spared_tiles = 0;
  for (const Sharer& sharer : sharers) spared_tiles += sharer.keys_with_next / kLongestKeyTile;
  if (spared_tiles < kLeastSparedTiles) sharers.clear();
  return sharers;
}

}  // namespace reprise::cuda
