#include "scheduler/service/monitor.h"

#include <utility>
#include <vector>

#include "scheduler/fleet/discovery.h"
#include "scheduler/fleet/roll_call.h"
#include "scheduler/request/metrics.h"
#include "scheduler/request/open_streams.h"

namespace reprise {

Monitor::Monitor(const Subjects& subjects, std::function<absl::Time()> clock)
    : subjects_(subjects), clock_(std::move(clock)) {
  NoteRound();
}

bool Monitor::alive() const {
  constexpr absl::Duration kStuckAfter = absl::Seconds(10);
  return ports_respond_ && clock_() - absl::FromUnixMillis(last_round_ms_) < kStuckAfter;
}

bool Monitor::ready() const {
  return alive() && subjects_.roll_call.is_complete() && subjects_.streams.is_adding() &&
         subjects_.fleet.AvailableWorkers() > 0;
}

std::string Monitor::MetricsText(bool names_tenants) const {
  const v1::ListWorkersResponse fleet = subjects_.discovery.ListWorkers();
  const std::vector<Quotas::Load> tenants = subjects_.quotas.Loads();
  return subjects_.metrics.Text({.fleet = fleet, .tenants = tenants, .ready = ready()},
                                names_tenants);
}

}  // namespace reprise
