#pragma once

#include "common/base/status.h"
#include "scheduler/config/options.h"

namespace reprise {

// Runs a scheduler until SIGTERM or SIGINT, which must be held already, and then drains it: it
// turns unready, refuses new requests, and waits for open ones until --drain-timeout or a second
// signal. Fails if it cannot start.
Status RunScheduler(const SchedulerOptions& options);

}  // namespace reprise
