#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "scheduler/fleet/fleet.h"

namespace reprise {

struct AdapterOutcome {
  std::string hash;                   // Empty after unloading.
  std::vector<std::string> failures;  // One for each worker that has not obeyed.
};

// Takes a new order to the first worker that can be reached, and then to the rest at once. That
// first worker fixes the hash, and from then on the fleet serves by the order. If it refuses,
// nothing has changed, and `done` gets its error. `fleet` outlives the calls.
void GiveAdapterOrder(Fleet& fleet, v1::AdapterOrder order,
                      std::function<void(StatusOr<AdapterOutcome>)> done);

}  // namespace reprise
