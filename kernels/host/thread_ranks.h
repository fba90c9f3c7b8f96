// Ranks that are threads of one process.
#pragma once

#include <atomic>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "kernels/contract/communicator.h"

namespace reprise {

// Where the ranks' threads wait for each other, before and after each transfer.
class Meeting {
 public:
  using Move = absl::FunctionRef<void(std::span<const Transfer> by_rank)>;

  explicit Meeting(int ranks) : transfers_(ranks) {}

  // Once every rank has come, each calls its `move`, and none leaves until all those calls have
  // returned. Transfers that do not match raise the alarm. After an alarm, nothing is called.
  void Attend(int rank, const Transfer& transfer, Alarm& alarm, Move move);

 private:
  // False if it gave up because of `alarm`, which may be null.
  bool AwaitOthers(const Alarm* alarm);

  std::vector<Transfer> transfers_;
  absl::Mutex mutex_;
  absl::CondVar round_ended_;
  int arrived_ ABSL_GUARDED_BY(mutex_) = 0;
  std::atomic<int64_t> round_ = 0;  // Changes under the mutex.
};

// For host backends. Each rank copies what it receives straight from the others' memory.
Connector HostThreadConnector(int ranks);

}  // namespace reprise
