#include "common/rpc/signals.h"

#include <algorithm>
#include <cerrno>
#include <csignal>

#include "absl/time/clock.h"

namespace reprise {
namespace {

sigset_t TerminationSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  return signals;
}

}  // namespace

void HoldTerminationSignals() {
  const sigset_t signals = TerminationSignals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
}

bool AwaitTerminationSignal(absl::Duration timeout) {
  const sigset_t signals = TerminationSignals();
  const absl::Time deadline = absl::Now() + timeout;
  while (true) {
    const timespec left = absl::ToTimespec(std::max(deadline - absl::Now(), absl::ZeroDuration()));
    if (sigtimedwait(&signals, nullptr, &left) > 0) return true;
    if (errno != EINTR) return false;  // SIGSTOP and SIGCONT interrupt the wait.
  }
}

}  // namespace reprise
