#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "common/net/status_socket.h"

namespace reprise::cli {

// The metrics of a scheduler and its workers as one page, on which the label `worker` holds each
// worker's index. A child that is down or does not answer is left out. Thread-safe.
class ServiceMetrics {
 public:
  explicit ServiceMetrics(size_t workers) : children_(workers + 1) {}

  // A process has taken this place. The scheduler's is the one after the workers'.
  void SetChild(size_t place, std::shared_ptr<net::StatusAsker> child);

  // For one thread at a time. They block for up to two seconds.
  std::string Text() const;
  bool IsReady() const;

 private:
  // A page for each child, the scheduler's last.
  std::vector<std::string> Gather(bool with_workers) const;

  mutable absl::Mutex mutex_;
  std::vector<std::shared_ptr<net::StatusAsker>> children_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace reprise::cli
