#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "absl/time/time.h"
#include "scheduler/fleet/fleet.h"
#include "scheduler/fleet/worker_link.h"

namespace reprise {

// Whether a scheduler that has just started has heard enough of its workers. Once true, each answer
// stays so. Tick is for one thread at a time, and the rest is thread-safe.
class RollCall {
 public:
  // `fleet` must outlive it.
  RollCall(const Fleet& fleet, int awaited_workers)
      : fleet_(fleet), awaited_workers_(awaited_workers) {}

  // Call several times a second, with the time since the call before.
  void Tick(absl::Duration elapsed, const std::vector<std::shared_ptr<WorkerLink>>& links);

  // A worker can serve, and the others have answered or had time to. A turn that was routed before
  // its own worker had been heard would run cold.
  bool may_route() const { return may_route_; }
  // That, and as many workers as are awaited could serve at once.
  bool is_complete() const { return is_complete_; }

 private:
  const Fleet& fleet_;
  const int awaited_workers_;
  absl::Duration serving_for_;
  std::atomic<bool> may_route_ = false;
  std::atomic<bool> is_complete_ = false;
};

}  // namespace reprise
