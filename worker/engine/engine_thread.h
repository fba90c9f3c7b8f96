#pragma once

#include <functional>
#include <thread>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "worker/engine/engine.h"

namespace reprise {

// Notices a turn that does not end, which the pulse would otherwise hide from schedulers.
struct TurnWatchdog {
  absl::Duration limit = absl::InfiniteDuration();
  // Steps run on the engine's own thread, and may take any time so long as it is computing.
  bool computing_is_progress = false;
  std::function<void()> on_hang;  // Called at every pulse past the limit.
};

// Turns an engine on one thread and delivers its reports on another, so that however long they take
// to send, no step waits for them. Both sleep while there is nothing to do. Thread-safe.
class EngineThread {
 public:
  using Command = std::function<void(Engine&)>;
  using Listener = std::function<void(const Report&)>;

  // `engine` outlives this object, and is reached only through Post meanwhile. `listener` gets the
  // reports in order. After a silence of `pulse`, as during a long step, it gets one with no news.
  EngineThread(Engine& engine, Listener listener, absl::Duration pulse, TurnWatchdog watchdog = {});
  // Runs the commands already posted, and ends the requests that remain as UNAVAILABLE.
  ~EngineThread();

  // Runs `command` on the engine's thread before its next turn.
  void Post(Command command);

 private:
  void TurnEngine();
  void DeliverReports();
  void Watch(bool same_turn);
  bool HasCommands() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return stopping_ || !commands_.empty();
  }
  bool HasReports() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return stopped_ || !reports_.empty();
  }

  Engine& engine_;
  const Listener listener_;
  const absl::Duration pulse_;
  const TurnWatchdog watchdog_;
  absl::Duration stalled_;   // These two belong to the courier.
  absl::Duration cpu_time_;  // The turner's, at the last pulse.
  absl::Mutex mutex_;
  std::vector<Command> commands_ ABSL_GUARDED_BY(mutex_);
  std::vector<Report> reports_ ABSL_GUARDED_BY(mutex_);
  bool turning_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopped_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread turner_;
  std::jthread courier_;
};

}  // namespace reprise
