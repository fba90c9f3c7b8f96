#include "kernels/cuda/ops/attention/shared_keys.h"

#include <algorithm>

#include "common/base/ceil_div.h"
#include "kernels/cuda/ops/attention/spans.h"

namespace reprise::cuda {

std::vector<Sharer> FindSharers(const StepPlan& plan, int page_tokens,
                                std::vector<int> candidates) {
  const auto old_keys = [&](int sequence) { return plan.sequences[sequence].first_position; };
  const auto old_pages = [&](int sequence) {
    return std::span(plan.pages)
        .subspan(plan.sequences[sequence].first_page, CeilDiv(old_keys(sequence), page_tokens));
  };
  const auto keys_in_common = [&](int a, int b) {
    const std::span pages = old_pages(a);
    const int equal = std::ranges::mismatch(pages, old_pages(b)).in1 - pages.begin();
    return std::min({equal * page_tokens, old_keys(a), old_keys(b)}) / kLongestKeyTile *
           kLongestKeyTile;
  };
  std::ranges::sort(candidates, std::ranges::lexicographical_compare, old_pages);

  std::vector<Sharer> sharers;
  int with_previous = 0;
  for (size_t i = 0; i < candidates.size(); ++i) {
    const int with_next =
        i + 1 < candidates.size() ? keys_in_common(candidates[i], candidates[i + 1]) : 0;
    const int keys = std::max(with_previous, with_next);
    if (keys > 0) sharers.push_back({candidates[i], keys, with_next});
    with_previous = with_next;
  }
  return sharers;
}

std::vector<SharedRun> CoverWithRuns(std::span<const Sharer> sharers, int leading_keys) {
  const int count = static_cast<int>(sharers.size());
  const int most_keys = count == 0 ? 0 : std::ranges::max(sharers, {}, &Sharer::keys).keys;
  std::vector<SharedRun> runs;
  std::vector<size_t> leading_run(count);  // Of each sharer.
  for (int begin = 0; begin < most_keys; begin = SpanEnd(begin)) {
    const auto reach = [&](int i) { return std::min(sharers[i].keys, SpanEnd(begin)); };
    for (int first = 0, last = 0; first < count; first = ++last) {
      const int end = reach(first);
      if (end <= begin) continue;
      while (sharers[last].keys_with_next >= end && reach(last + 1) == end) ++last;
      const SharedRun run = {first, last - first + 1, begin, end};
      if (begin == 0) {
        std::fill_n(leading_run.begin() + first, run.sharers, runs.size());
      } else if (SharedRun& leading = runs[leading_run[first]];
                 leading.sharers == run.sharers && leading.key_end == begin && StartsSpan(end) &&
                 end <= leading_keys) {
        leading.key_end = end;
        continue;
      }
      runs.push_back(run);
    }
  }
  return runs;
}

}  // namespace reprise::cuda
