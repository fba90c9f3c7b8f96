// reprise-worker: serves one copy of one model to schedulers, or verifies it.
#include <chrono>
#include <cstdlib>
#include <future>
#include <string>
#include <vector>

#include "common/base/log.h"
#include "common/flags/flag_set.h"
#include "common/flags/ready_report.h"
#include "common/rpc/signals.h"
#include "worker/server/worker_server.h"
#include "worker/verify_command.h"
#include "worker/worker.h"

namespace reprise {
namespace {

constexpr absl::Duration kPollInterval = absl::Milliseconds(100);

StatusOr<std::unique_ptr<Worker>> LoadWorker(const WorkerOptions& options) {
  LogInfo("loading the model", {{"model", options.model}});
  ASSIGN_OR_RETURN(LoadedModel loaded, LoadedModel::Load(options));
  return Worker::Start(options, std::move(loaded));
}

// Loading cannot be interrupted, and until it ends there is nothing to drain: a signal just exits.
StatusOr<std::unique_ptr<Worker>> LoadWorkerUnlessSignalled(const WorkerOptions& options) {
  auto loading = std::async(std::launch::async, LoadWorker, options);
  while (loading.wait_for(absl::ToChronoMilliseconds(kPollInterval)) != std::future_status::ready) {
    if (AwaitTerminationSignal(absl::ZeroDuration())) std::_Exit(EXIT_SUCCESS);
  }
  return loading.get();
}

void LogReady(const Worker& worker, int port) {
  const EngineOptions& engine = worker.engine_options();
  LogInfo("ready", {{"model", worker.loaded().name},
                    {"device", worker.loaded().backend->description()},
                    {"fingerprint", worker.fingerprint()},
                    {"kv_cache_tokens", int64_t{engine.pages} * engine.grid.chunk_tokens},
                    {"max_context", engine.max_context},
                    {"grpc_port", port}});
}

// Returns after a signal and a drain, which a second signal cuts short, or when the device fails.
Status ServeUntilSignalled(WorkerServer& server, absl::Duration drain_timeout) {
  while (!AwaitTerminationSignal(kPollInterval)) RETURN_IF_ERROR(server.health());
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
  ASSIGN_OR_RETURN(worker, LoadWorkerUnlessSignalled(options));
  server->Serve(*worker);
  LogReady(*worker, server->port());
  ReportReady(listen.ready_fd, {.grpc_port = server->port()});

  RETURN_IF_ERROR(ServeUntilSignalled(*server, listen.drain_timeout));
  server.reset();
  worker->LogProfile();
  return OkStatus();
}

Status RunServer(std::span<const std::string> arguments) {
  WorkerOptions options;
  WorkerListenOptions listen;
  FlagSet flags("reprise-worker", "Serves one copy of one model to Reprise's schedulers.");
  AddWorkerFlags(flags, &options);
  AddWorkerListenFlags(flags, &listen);
  flags.ParseOrExit(arguments);
  Status usage = Validate(options);
  usage.Update(Validate(listen));
  if (!usage.ok()) flags.ExitWithUsageError(MessageOf(usage));
  HoldTerminationSignals();
  return Serve(options, listen);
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
  return VerifyCommand(options);
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const reprise::Status status = !arguments.empty() && arguments.front() == "verify"
                                     ? reprise::RunVerify(std::span(arguments).subspan(1))
                                     : reprise::RunServer(arguments);
  if (status.ok()) return EXIT_SUCCESS;
  reprise::LogError("the worker has failed", {{"error", status}});
  return EXIT_FAILURE;
}
