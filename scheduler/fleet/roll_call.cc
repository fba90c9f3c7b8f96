#include "scheduler/fleet/roll_call.h"

#include <algorithm>

namespace reprise {

void RollCall::Tick(absl::Duration elapsed, const std::vector<std::shared_ptr<WorkerLink>>& links) {
  constexpr absl::Duration kWaitForStragglers = absl::Seconds(1);
  if (is_complete_) return;
  const int available = fleet_.AvailableWorkers();
  if (available == 0) return;
  serving_for_ += elapsed;
  if (serving_for_ >= kWaitForStragglers || std::ranges::all_of(links, &WorkerLink::settled)) {
    may_route_ = true;
  }
  is_complete_ = may_route_ && available >= awaited_workers_;
}

}  // namespace reprise
