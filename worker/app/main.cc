// reprise-worker: serves one copy of one model to schedulers, or verifies it, or plans its memory.
#include <chrono>
#include <cstdlib>
#include <future>
#include <string>
#include <vector>

#include "common/base/heap.h"
#include "common/base/log.h"
#include "common/base/log_queue.h"
#include "common/flags/flag_set.h"
#include "common/flags/ready_report.h"
#include "common/rpc/library_logs.h"
#include "common/rpc/signals.h"
#include "worker/app/verify_command.h"
#include "worker/app/worker.h"
#include "worker/plan/plan_command.h"
#include "worker/server/worker_server.h"

namespace reprise {
namespace {

constexpr absl::Duration kPollInterval = absl::Milliseconds(100);
constexpr int kPollsBetweenTrims = 20;
constexpr absl::Duration kLeaderExitTime = absl::Seconds(3);  // From the end of its drain.

StatusOr<std::unique_ptr<Worker>> LoadWorker(const WorkerOptions& options,
                                             const WorkerListenOptions& listen) {
  LogInfo("loading the model", {{"model", options.model.source}});
  ASSIGN_OR_RETURN(LoadedModel loaded, LoadedModel::Load(options, listen));
  return Worker::Start(options, std::move(loaded));
}

// Loading cannot be interrupted, and until it ends there is nothing to drain: a signal just exits.
template <typename Load>
auto UnlessSignalled(Load load, const WorkerOptions& options, const WorkerListenOptions& listen) {
  auto loading = std::async(std::launch::async, load, options, listen);
  while (loading.wait_for(absl::ToChronoMilliseconds(kPollInterval)) != std::future_status::ready) {
    if (!AwaitTerminationSignal(absl::ZeroDuration())) continue;
    FlushLogs();
    std::_Exit(EXIT_SUCCESS);
  }
  return loading.get();
}

void LogReady(const Worker& worker, int port) {
  const EngineOptions& engine = worker.engine_options();
  LogInfo("ready", {{"model", worker.loaded().name},
                    {"device", worker.loaded().backend->description()},
                    {"tp", worker.loaded().ranks},
                    {"fingerprint", worker.fingerprint()},
                    {"kv_cache_tokens", engine.TokensIn(engine.pages)},
                    {"max_context", engine.max_context},
                    {"grpc_port", port}});
}

// Returns after a signal and a drain, which a second signal cuts short, or when a device or a rank
// fails.
Status ServeUntilSignalled(WorkerServer& server, const Model& model, absl::Duration drain_timeout) {
  for (int64_t polls = 1; !AwaitTerminationSignal(kPollInterval); ++polls) {
    // Trimming locks the heap, which would hold up a step.
    if (polls % kPollsBetweenTrims == 0 && !server.busy()) ReleaseFreePages();
    server.PublishLiveness();
    RETURN_IF_ERROR(model.health());
    RETURN_IF_ERROR(server.health());
  }
  LogInfo("draining");
  server.StartDraining();
  for (absl::Duration waited; server.busy() && waited < drain_timeout; waited += kPollInterval) {
    if (AwaitTerminationSignal(kPollInterval)) break;
  }
  return server.health();
}

Status Serve(const WorkerOptions& options, const WorkerListenOptions& listen) {
  std::unique_ptr<Worker> worker;  // Outlives the server.
  ASSIGN_OR_RETURN(std::unique_ptr<WorkerServer> server, WorkerServer::Listen(listen));
  ASSIGN_OR_RETURN(worker, UnlessSignalled(LoadWorker, options, listen));
  server->Serve(worker->Parts());
  LogReady(*worker, server->port());
  ReportReady(listen.ready_fd, {.grpc_port = server->port(), .http_port = server->metrics_port()});

  RETURN_IF_ERROR(ServeUntilSignalled(*server, *worker->loaded().model, listen.drain_timeout));
  server.reset();
  worker->Stop();
  return OkStatus();
}

// Ends when the leader does. A rollout signals all ranks at once, and the leader needs this one
// while it drains, so a signal only sets a limit. A second one cuts that short.
Status Follow(const WorkerOptions& options, const WorkerListenOptions& listen) {
  ASSIGN_OR_RETURN(const JoinedRank joined, UnlessSignalled(JoinedRank::Join, options, listen));
  LogInfo("following",
          {{"rank", options.placement.rank}, {"device", joined.backend->description()}});
  ReportReady(listen.ready_fd, {});
  absl::Duration left = absl::InfiniteDuration();
  for (; left > absl::ZeroDuration(); left -= kPollInterval) {
    if (const std::optional<Status> outcome = joined.follower->outcome()) return *outcome;
    if (!AwaitTerminationSignal(kPollInterval)) continue;
    if (left != absl::InfiniteDuration()) break;
    left = listen.drain_timeout + kLeaderExitTime;
  }
  return Cancelled("rank {} was told to stop before its leader did", options.placement.rank);
}

Status RunServer(std::span<const std::string> arguments) {
  WorkerOptions options;
  WorkerListenOptions listen;
  FlagSet flags("reprise-worker", "Serves one copy of one model to Reprise's schedulers.");
  AddWorkerFlags(flags, &options);
  AddRankProcessFlags(flags, &options.placement);
  AddWorkerListenFlags(flags, &listen);
  flags.ParseOrExit(arguments);
  Status usage = Validate(options);
  usage.Update(Validate(listen));
  usage.Update(ValidateRankProcess(options.placement, listen));
  if (!usage.ok()) flags.ExitWithUsageError(MessageOf(usage));
  HoldTerminationSignals();
  PrepareEnvironment(options.placement);
  return options.placement.rank == 0 ? Serve(options, listen) : Follow(options, listen);
}

Status RunVerify(std::span<const std::string> arguments) {
  WorkerOptions options;
  FlagSet flags("reprise verify",
                "Tests that a model's logits and KV rows are the same however they are computed.");
  AddWorkerFlags(flags, &options);
  flags.ParseOrExit(arguments);
  if (const Status usage = Validate(options); !usage.ok()) {
    flags.ExitWithUsageError(MessageOf(usage));
  }
  PrepareEnvironment(options.placement);
  return VerifyCommand(options);
}

Status Run(std::span<const std::string> arguments) {
  const std::string command = arguments.empty() ? "" : arguments.front();
  if (command == "verify") return RunVerify(arguments.subspan(1));
  if (command == "plan") return RunPlan(arguments.subspan(1));
  return RunServer(arguments);
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) {
  reprise::RouteLibraryLogs();
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const reprise::Status status = reprise::Run(arguments);
  if (status.ok()) return EXIT_SUCCESS;
  reprise::LogError("the worker has failed", {{"error", status}});
  return EXIT_FAILURE;
}
