#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "common/cache/time_per_chunk.h"
#include "worker/cache/tiers/host_tier.h"
#include "worker/cache/tiers/page_mover.h"

namespace reprise {

// Copies between pages and host slots in one direction, in order. It feeds them to the device in
// small batches, so that the first pages are ready long before the last.
class CopyLane {
 public:
  using Done = std::function<void(int32_t page, HostTier::Slot& slot)>;

  // `mover` outlives the lane.
  CopyLane(PageMover& mover, CopyDirection direction) : mover_(mover), direction_(direction) {}

  bool idle() const { return copies_.empty(); }

  // `done` is called from Pump, and adds no copy.
  void Add(int32_t page, int table, HostTier::Pin slot, Done done);
  // Starts what there is room for, and takes in what has finished. Never waits.
  Status Pump(absl::Time now);

  const TimePerChunk& copy_time() const { return copy_time_; }
  void Reassess() { copy_time_.Forget(); }

 private:
  struct Copy {
    int32_t page;
    int table;
    HostTier::Pin slot;
    Done done;
  };

  PageMover& mover_;
  const CopyDirection direction_;
  std::deque<Copy> copies_;  // The first `started_` are on their way.
  size_t started_ = 0;
  std::deque<size_t> batch_sizes_;  // Of those.
  int64_t finished_batches_ = 0;
  absl::Time timed_until_;
  TimePerChunk copy_time_;
};

}  // namespace reprise
