#include "scheduler/server.h"

#include "absl/time/clock.h"
#include "common/base/log.h"
#include "common/flags/ready_report.h"
#include "common/rpc/server.h"
#include "common/rpc/signals.h"
#include "scheduler/core.h"
#include "scheduler/grpc/services.h"
#include "scheduler/heap.h"
#include "scheduler/http/http_server.h"

namespace reprise {
namespace {

constexpr absl::Duration kPollPeriod = absl::Milliseconds(20);
// Once it serves, so that an idle scheduler hardly wakes.
constexpr absl::Duration kReadyPollPeriod = absl::Milliseconds(200);
// For last messages, and the errors of streams that were cut, to reach their clients.
constexpr absl::Duration kFlushTime = absl::Seconds(2);

// Keeps the health service current until a signal comes.
Status Serve(Core& core, RpcServer& server, const ReadyReport& ports) {
  bool was_ready = false;
  bool has_reported = false;
  while (!AwaitTerminationSignal(was_ready ? kReadyPollPeriod : kPollPeriod)) {
    // A launcher would wait for ever for workers whose model cannot be read.
    if (!has_reported && core.options.await_workers > 0) RETURN_IF_ERROR(core.catalog.broken());
    const bool ready = core.ready();
    if (ready == std::exchange(was_ready, ready)) continue;
    server.SetReady(ready);
    LogInfo(ready ? "ready" : "not ready", {{"workers", core.fleet.AvailableWorkers()}});
    if (ready && !std::exchange(has_reported, true)) ReportReady(core.options.ready_fd, ports);
  }
  return OkStatus();
}

void Drain(Core& core, RpcServer& server) {
  core.streams.StopAdding();
  server.SetReady(false);
  LogInfo("draining", {{"streams", core.streams.size()}});
  const absl::Time deadline = absl::Now() + core.options.drain_timeout;
  while (core.streams.size() > 0 && absl::Now() < deadline) {
    if (AwaitTerminationSignal(kPollPeriod)) break;
  }
  core.streams.AbortAll(Unavailable("the scheduler stopped before the reply was complete"));
}

}  // namespace

Status RunScheduler(const SchedulerOptions& options) {
  KeepNoLargeBlocks();
  ASSIGN_OR_RETURN(const std::unique_ptr<Core> core, Core::Start(options, ResolveName));
  Frontend frontend(*core);
  Administration administration(*core);
  const GrpcServices services(frontend, administration);
  ASSIGN_OR_RETURN(const std::unique_ptr<RpcServer> server,
                   RpcServer::Start({.host = options.host,
                                     .port = options.grpc_port,
                                     .tls = options.tls,
                                     .max_request_bytes = options.limits.max_request_bytes,
                                     .max_connection_age = options.max_connection_age},
                                    services.list()));
  ASSIGN_OR_RETURN(const std::unique_ptr<HttpServer> http, HttpServer::Start(frontend, options));
  const ReadyReport ports = {.grpc_port = server->port(), .http_port = http->port()};
  LogInfo("listening",
          {{"host", options.host}, {"grpc_port", ports.grpc_port}, {"http_port", ports.http_port}});

  RETURN_IF_ERROR(Serve(*core, *server, ports));
  Drain(*core, *server);
  http->AwaitIdle(absl::Now() + kFlushTime);
  server->Shutdown(kFlushTime);
  return OkStatus();
}

}  // namespace reprise
