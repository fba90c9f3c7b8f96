#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <string>
#include <string_view>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "common/base/alarm.h"
#include "worker/ranks/socket.h"

namespace reprise::ranks {

// A connection between the leader and a rank, and the watchdog of its far end. Thread-safe.
//
// It joins the alarms at its two ends. The near one is raised when the far one is, or when the peer
// dies or falls silent, which a thread of the link's own notices however busy or idle the rest is.
//
// Waits are counted in ticks and not by the clock, so a pause that all ends share, as of a
// suspended machine, is nobody's fault.
class Link {
 public:
  // `peer` names the far end in messages. `alarm` must outlive this.
  Link(Socket socket, std::string peer, absl::Duration timeout, Alarm& alarm);
  ~Link() { Close(); }

  // `kind` is kControl, kTransfer or kPages, each of which keeps its own order. If the message is
  // lost, the alarm will say why.
  void Send(FrameKind kind, std::string_view message);

  // Fails with the alarm's status, and raises it after `patience`. CANCELLED if the link was
  // closed.
  StatusOr<std::string> Receive(FrameKind kind, absl::Duration patience = absl::InfiniteDuration());

  // Says farewell to the peer, soon. This alone raises no alarm.
  void Close() { closing_ = true; }

 private:
  void Watch();
  // False once nothing more can come.
  bool TakeFrame();
  // Never blocks, and may send nothing.
  bool TrySend(FrameKind kind, std::string_view message);
  void Fail(const Status& failure);

  const Socket socket_;
  const std::string peer_;
  const absl::Duration timeout_;
  Alarm& alarm_;
  std::atomic<bool> closing_ = false;

  absl::Mutex writing_;
  absl::Mutex mutex_;
  absl::CondVar changed_;
  std::array<std::deque<std::string>, 3> inboxes_ ABSL_GUARDED_BY(mutex_);  // By kind.
  bool ended_ ABSL_GUARDED_BY(mutex_) = false;

  std::jthread watcher_;
};

}  // namespace reprise::ranks
