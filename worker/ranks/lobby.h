#pragma once

#include <chrono>
#include <deque>
#include <optional>
#include <thread>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "worker/ranks/greeting.h"
#include "worker/ranks/trust.h"

namespace reprise::ranks {

// The leader's port. It hears every connection on a thread of its own, so that a stranger delays
// nobody, and lets through only the followers that `trust` accepts. Thread-safe.
class Lobby {
 public:
  using Clock = std::chrono::steady_clock;

  // A follower that awaits the answer to its greeting.
  struct Applicant {
    Socket socket;
    int rank = 0;
    Settings settings;
  };

  Lobby(Socket listener, Trust trust, int ranks);

  // Waits up to `timeout`. Until the first call, followers are told that the leader is not ready.
  std::optional<Applicant> NextApplicant(absl::Duration timeout);

  // When `rank` last said that it is getting its checkpoint. The clock's epoch if it never has.
  Clock::time_point LastHeard(int rank) const;

 private:
  void Attend(const std::stop_token& stop);
  Status Receive(Socket& socket, const StatusOr<Frame>& greeting);

  const Socket listener_;
  const Trust trust_;

  mutable absl::Mutex mutex_;
  absl::CondVar applied_;
  bool admitting_ ABSL_GUARDED_BY(mutex_) = false;
  std::deque<Applicant> applicants_ ABSL_GUARDED_BY(mutex_);
  std::vector<Clock::time_point> last_heard_ ABSL_GUARDED_BY(mutex_);  // By rank.

  std::jthread porter_;
};

}  // namespace reprise::ranks
