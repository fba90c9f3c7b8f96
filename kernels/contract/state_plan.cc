#include "kernels/contract/state_plan.h"

#include <algorithm>

namespace reprise {
namespace {

int32_t AppendPages(std::span<const int32_t> more, std::vector<int32_t>& pages) {
  pages.insert(pages.end(), more.begin(), more.end());
  return static_cast<int32_t>(pages.size() - more.size());
}

}  // namespace

void StatePlan::AddRun(int start, std::span<const int32_t> state, std::span<const int32_t> recent) {
  runs.push_back({.start = {start, AppendPages(state, pages)},
                  .first_recent_page = AppendPages(recent, pages),
                  .first_save = static_cast<int32_t>(saves.size())});
}

void StatePlan::AddSave(int position, std::span<const int32_t> state) {
  const auto place = std::ranges::upper_bound(saves.begin() + runs.back().first_save, saves.end(),
                                              position, {}, &StateAt::position);
  saves.insert(place, {position, AppendPages(state, pages)});
  ++runs.back().saves;
}

}  // namespace reprise
