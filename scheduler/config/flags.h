// The flags of a scheduler. Links no gRPC, so that `reprise serve` can share them.
#pragma once

#include "common/base/status.h"
#include "scheduler/config/options.h"

namespace reprise {

class FlagSet;

void AddSchedulerFlags(FlagSet& flags, SchedulerOptions* options);

// INVALID_ARGUMENT, naming the flag, for a value out of range or an open port without tenants.
Status CheckSchedulerOptions(const SchedulerOptions& options);

}  // namespace reprise
