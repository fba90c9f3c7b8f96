#pragma once

#include <future>

#include "kernels/contract/backend.h"
#include "worker/model/checkpoint.h"
#include "worker/ranks/link.h"

namespace reprise::ranks {

// What it takes to be one rank. The backend must outlive the rank.
struct RankSetup {
  int rank = 0;
  int slices = 0;
  Backend* backend = nullptr;
  Connector connect;
  Checkpoint checkpoint;
};

// The thread of one rank, which is the same in the leader's process and in a follower's.
//
// It connects and sends an empty message, loads its shard and sends another, and
// then runs commands until the link closes. Any failure raises the alarm.
class Rank {
 public:
  // `link`, to the leader, and `alarm` must outlive this.
  Rank(RankSetup setup, Link& link, Alarm& alarm);

  // Waits for the thread. Nothing can free one that is stuck in a driver, so if it outlasts an
  // alarm by kExitGrace, this ends the process with status 1.
  ~Rank();

  // Whether the thread has ended, or does within `timeout`.
  bool AwaitEnd(absl::Duration timeout) const;

  static constexpr absl::Duration kExitGrace = absl::Seconds(5);

 private:
  const Alarm& alarm_;
  std::future<void> thread_;
};

}  // namespace reprise::ranks
