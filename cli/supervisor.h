#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "absl/time/time.h"
#include "cli/child_process.h"
#include "common/base/status.h"
#include "common/net/endpoint.h"

namespace reprise::cli {

struct ServicePlan {
  std::vector<CommandLine> workers;
  CommandLine scheduler;         // Less the workers' addresses, which are known once they listen.
  absl::Duration drain_timeout;  // The scheduler's.
  absl::Duration silence_limit;  // A child that gives no sign of life for this long is killed.
  std::optional<HostPort> metrics_address;  // Where to serve the metrics of all the children.
};

// Starts the workers and then the scheduler, and calls `on_ready` with the scheduler's ports when
// all can serve. From then on, a child that ends, or is killed for its silence, is restarted on
// the ports that it had.
//
// Returns OK after SIGTERM or SIGINT, once the scheduler and then the workers have drained; a
// second signal kills them. Fails if a child ends without ever having been ready. No child is
// left either way. This process must have no other thread that could take those signals.
Status Supervise(ServicePlan plan, const std::function<void(const ReadyReport&)>& on_ready);

}  // namespace reprise::cli
