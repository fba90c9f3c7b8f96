#include "kernels/cuda/ops/attention/widening.h"

#include <algorithm>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "common/base/ceil_div.h"
#include "kernels/cuda/ops/attention/spans.h"

namespace reprise::cuda {
namespace {

// The entries of one sequence's page table that tasks read.
struct TableUse {
  int begin = INT32_MAX;
  int end = 0;
  int wave = 0;
  int widened_start = 0;  // Where entry 0 would lie in Widening::tables.
};

}  // namespace

KvLayout WidenedLayout(const ProgramSpec& spec, const AttentionShape& shape) {
  // So that a wave has room for many sequences' windows.
  constexpr int kLeastKeys = 32 << 10;
  const int in_reach = shape.window + spec.max_rows + kLongestKeyTile + 2 * spec.page_tokens;
  const int keys = std::min(spec.max_context, std::max(in_reach, kLeastKeys));
  KvLayout layout = {shape, spec.page_tokens};
  layout.attention.format = KvFormat::kBf16;
  if (shape.format == KvFormat::kFp8) layout.pages = CeilDiv(keys, spec.page_tokens);
  return layout;
}

std::vector<Sharer> SharersOfOneWave(std::span<const Sharer> sharers, const KvLayout& widened) {
  std::vector<Sharer> kept;
  for (int pages = 0; const Sharer& sharer : sharers) {
    const int counted_keys = kept.empty() ? 0 : kept.back().keys_with_next;
    pages += CeilDiv(sharer.keys, widened.page_tokens) - CeilDiv(counted_keys, widened.page_tokens);
    if (pages > widened.pages) break;
    kept.push_back(sharer);
  }
  if (!kept.empty()) kept.back().keys_with_next = 0;
  return kept;
}

Widening PlanWidening(const StepPlan& step, const KvLayout& widened,
                      std::vector<AttentionTask>& tasks) {
  std::map<int, TableUse> uses;  // By AttentionTask::first_page.
  for (const AttentionTask& task : tasks) {
    TableUse& use = uses[task.first_page];
    use.begin = std::min(use.begin, task.key_begin / widened.page_tokens);
    use.end = std::max(use.end, CeilDiv(task.key_end, widened.page_tokens));
  }

  // Sequences that have one page in the first table need not have one in a window's.
  const bool shares_pages = widened.attention.window == kNoWindow;
  const auto identity = [&](int entry) { return shares_pages ? step.pages[entry] : entry; };
  Widening plan = {.waves = {{}}};
  absl::flat_hash_map<int32_t, int32_t> in_wave;  // The widened page of each identity.
  for (auto& [first_page, use] : uses) {
    int more = 0;
    for (int i = use.begin; i < use.end; ++i) more += !in_wave.contains(identity(first_page + i));
    if (plan.waves.back().pages + more > widened.pages) {
      plan.waves.push_back({.first_source = static_cast<int>(plan.sources.size())});
      in_wave.clear();
    }
    WideningWave& wave = plan.waves.back();
    use.wave = static_cast<int>(plan.waves.size()) - 1;
    use.widened_start = static_cast<int>(plan.tables.size()) - use.begin;
    for (int entry = first_page + use.begin; entry < first_page + use.end; ++entry) {
      const auto [place, is_new] = in_wave.try_emplace(identity(entry), wave.pages);
      plan.tables.push_back(place->second);
      if (!is_new) continue;
      plan.sources.push_back(entry);
      ++wave.pages;
    }
    REPRISE_CHECK(wave.pages <= widened.pages);
  }

  std::ranges::stable_sort(tasks, {}, [&](const auto& task) { return uses[task.first_page].wave; });
  for (int index = 0; AttentionTask& task : tasks) {
    const TableUse& use = uses[task.first_page];
    if (WideningWave& wave = plan.waves[use.wave]; wave.tasks++ == 0) wave.first_task = index;
    task.first_page = use.widened_start;
    ++index;
  }
  return plan;
}

}  // namespace reprise::cuda
