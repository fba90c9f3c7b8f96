#include "kernels/host/thread_ranks.h"

#include <cstring>
#include <thread>

namespace reprise {
namespace {

// Ranks do equal work, so the wait is mostly shorter than going to sleep and waking would be.
constexpr int kYieldsBeforeSleep = 200;

class HostThreadCommunicator final : public Communicator {
 public:
  HostThreadCommunicator(int rank, int ranks, std::shared_ptr<Meeting> meeting, Alarm& alarm)
      : Communicator(rank, ranks), meeting_(std::move(meeting)), alarm_(alarm) {}

  void Run(const Transfer& transfer) override {
    meeting_->Attend(rank(), transfer, alarm_, [&](std::span<const Transfer> by_rank) {
      for (int peer = 0; peer < ranks(); ++peer) {
        const std::byte* block = by_rank[peer].To(rank());
        if (block != transfer.From(peer)) std::memcpy(transfer.From(peer), block, transfer.bytes);
      }
    });
  }

 private:
  const std::shared_ptr<Meeting> meeting_;
  Alarm& alarm_;
};

}  // namespace

void Meeting::Attend(int rank, const Transfer& transfer, Alarm& alarm, Move move) {
  if (!alarm.status().ok()) return;
  transfers_[rank] = transfer;
  if (!AwaitOthers(&alarm)) return;
  bool in_step = true;
  for (int peer = 1; peer < std::ssize(transfers_); ++peer) {
    if (transfers_[peer].Matches(transfers_[0])) continue;
    alarm.Raise(OutOfStep(peer, transfers_[peer], transfers_[0]));
    in_step = false;
  }
  if (in_step) move(transfers_);
  // Not even an alarm may cut this short: the others are reading this rank's memory.
  AwaitOthers(nullptr);
}

bool Meeting::AwaitOthers(const Alarm* alarm) {
  const int64_t round = round_;
  {
    const absl::MutexLock lock(&mutex_);
    if (++arrived_ == std::ssize(transfers_)) {
      arrived_ = 0;
      ++round_;
      round_ended_.SignalAll();
    }
  }
  for (int yields = 0; yields < kYieldsBeforeSleep; ++yields) {
    if (round_ != round) return true;
    std::this_thread::yield();
  }
  const absl::MutexLock lock(&mutex_);
  while (round_ == round) {
    if (alarm != nullptr && !alarm->status().ok()) {
      --arrived_;
      return false;
    }
    round_ended_.WaitWithTimeout(&mutex_, kAlarmInterval);
  }
  return true;
}

Connector HostThreadConnector(int ranks) {
  return [ranks, meeting = std::make_shared<Meeting>(ranks)](Backend&, int rank, Alarm& alarm) {
    return std::make_unique<HostThreadCommunicator>(rank, ranks, meeting, alarm);
  };
}

}  // namespace reprise
