#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>

#include "cli/commands.h"
#include "cli/run_identity.h"
#include "cli/spare_stores.h"
#include "cli/supervisor.h"
#include "cli/worker_shares.h"
#include "common/base/log.h"
#include "common/flags/flag_set.h"
#include "common/hub/hub.h"
#include "kernels/host/machine.h"
#include "scheduler/config/flags.h"
#include "worker/config/options.h"
#include "worker/model/families/families.h"

namespace reprise::cli {
namespace {

constexpr int kMaxWorkers = 256;
// A child may be silent for this much longer than a scheduler waits before it moves requests.
constexpr absl::Duration kSilenceMargin = absl::Seconds(10);

// The later of two equal flags wins, so these override what the user's flags say for all workers.
CommandLine WorkerCommand(const FlagSet& flags, const WorkerOptions& options, int index,
                          const WorkerShare& share) {
  CommandLine command = {"reprise-worker", flags.GivenArguments()};
  std::vector<std::string>& arguments = command.arguments;
  arguments.emplace_back("--grpc-port=0");
  if (options.placement.threads == 0)
    arguments.push_back(fmt::format("--threads={}", share.threads));
  arguments.push_back(fmt::format("--memory-fraction={}",
                                  options.sizing.memory_fraction / share.workers_on_device));
  if (!options.store.kv_dir.empty()) {
    arguments.push_back("--kv-dir=" + FolderOfWorker(options.store.kv_dir, index).string());
  }
  if (!options.diagnosis.kv_dump.empty()) {
    arguments.push_back("--kv-dump=" + FolderOfWorker(options.diagnosis.kv_dump, index).string());
  }
  if (!share.gpus.empty()) {
    command.environment = {fmt::format("CUDA_VISIBLE_DEVICES={}", fmt::join(share.gpus, ","))};
  }
  return command;
}

}  // namespace

Status RunServe(Arguments arguments) {
  WorkerOptions worker;
  FlagSet worker_flags("reprise-worker", "");
  AddWorkerFlags(worker_flags, &worker);
  SchedulerOptions scheduler;
  FlagSet scheduler_flags("reprise-scheduler", "");
  AddSchedulerFlags(scheduler_flags, &scheduler);

  int workers = 1;
  int ready_fd = -1;
  FlagSet flags(
      "reprise serve",
      "Starts a scheduler and its workers on this machine, and replaces any that dies or hangs.\n"
      "SIGTERM or Ctrl-C lets open requests finish; a second one does not.");
  flags.Add("workers", &workers, "How many worker processes share the GPUs or the cores");
  flags.Add(
      "metrics-port", &scheduler.listen.metrics_port,
      "Serve the metrics of the scheduler and the workers in plain HTTP; 0 takes a free port");
  AddReadyFdFlag(flags, &ready_fd);
  flags.Include(worker_flags);
  // The workers are our own children, on loopback.
  flags.Include(scheduler_flags, {"ready-fd", "status-fd", "metrics-port", "worker-addresses",
                                  "await-workers", "resolve-interval", "worker-tls-ca",
                                  "worker-tls-cert", "worker-tls-key", "worker-tls-name"});
  flags.ParseOrExit(arguments);
  if (workers < 1 || workers > kMaxWorkers) {
    flags.ExitWithUsageError(
        fmt::format("--workers is {}, and must be from 1 to {}", workers, kMaxWorkers));
  }
  for (const Status& status : {Validate(worker), CheckSchedulerOptions(scheduler)}) {
    if (!status.ok()) flags.ExitWithUsageError(MessageOf(status));
  }
  // If children held it too, our launcher would not see it close.
  if (ready_fd >= 0) fcntl(ready_fd, F_SETFD, FD_CLOEXEC);

  // Download here, with one progress bar, rather than in every worker.
  const ModelParts parts =
      worker.model.random_weights ? ModelParts::kTextFiles : ModelParts::kEverything;
  RETURN_IF_ERROR(ResolveModel(worker.model.source, parts, CheckModelSpec).status());

  if (!worker.store.kv_dir.empty())
    RETURN_IF_ERROR(HandOverSpareStores(worker.store.kv_dir, workers));
  ServicePlan plan = {.scheduler = {"reprise-scheduler", scheduler_flags.GivenArguments()},
                      .drain_timeout = scheduler.lifecycle.drain_timeout,
                      .silence_limit = scheduler.workers.timeout + kSilenceMargin};
  if (scheduler.listen.metrics_port) {
    plan.metrics_address = {scheduler.listen.host, *scheduler.listen.metrics_port};
  }
  const auto gpus = worker.placement.device == "cpu" ? std::vector<std::string>() : VisibleGpus();
  for (int index = 0; const WorkerShare& share : DivideMachine(workers, UsableCores(), gpus)) {
    plan.workers.push_back(WorkerCommand(worker_flags, worker, index++, share));
  }

  // Any user of this machine can reach a port on loopback, or take that of a child that has died.
  ASSIGN_OR_RETURN(const RunIdentity identity, RunIdentity::Make());
  std::ranges::copy(identity.Arguments(), std::back_inserter(plan.scheduler.arguments));
  for (CommandLine& command : plan.workers) {
    std::ranges::copy(identity.Arguments(), std::back_inserter(command.arguments));
  }
  // The model has been fetched, and nothing that is written from here on is for other users.
  umask(S_IRWXG | S_IRWXO);
  return Supervise(std::move(plan), [&](const ReadyReport& ports) {
    LogInfo("serving", {{"workers", workers},
                        {"grpc", HostPort{scheduler.listen.host, ports.grpc_port}.ToString()},
                        {"http", HostPort{scheduler.listen.host, ports.http_port}.ToString()}});
    ReportReady(ready_fd, ports);
  });
}

}  // namespace reprise::cli
