// SIGTERM and SIGINT as events that a program's main thread waits for.
#pragma once

#include "absl/time/time.h"

namespace reprise {

// Call before any thread starts. From then on the two signals stay pending until they are awaited,
// and SIGPIPE is ignored. Child processes inherit the mask.
void HoldTerminationSignals();

// Whether one of the signals was pending or came within `timeout`. Consumes it.
bool AwaitTerminationSignal(absl::Duration timeout = absl::InfiniteDuration());

}  // namespace reprise
