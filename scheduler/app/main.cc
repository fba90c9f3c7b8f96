#include "common/base/log.h"
#include "common/flags/flag_set.h"
#include "common/rpc/library_logs.h"
#include "common/rpc/signals.h"
#include "scheduler/app/server.h"
#include "scheduler/config/flags.h"

int main(int argc, char** argv) {
  reprise::HoldTerminationSignals();
  reprise::RouteLibraryLogs();
  reprise::SchedulerOptions options;
  reprise::FlagSet flags(
      "reprise-scheduler",
      "Serves the public API, sending each turn to the worker that holds most of it.");
  reprise::AddSchedulerFlags(flags, &options);
  flags.ParseOrExit(argc, argv);
  if (const reprise::Status checked = reprise::CheckSchedulerOptions(options); !checked.ok()) {
    flags.ExitWithUsageError(reprise::MessageOf(checked));
  }

  const reprise::Status status = reprise::RunScheduler(options);
  if (!status.ok()) reprise::LogError("cannot start", {{"error", status}});
  return status.ok() ? 0 : 1;
}
