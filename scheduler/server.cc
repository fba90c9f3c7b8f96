#include "scheduler/server.h"

#include <algorithm>
#include <functional>

#include "absl/time/clock.h"
#include "common/base/log.h"
#include "common/flags/ready_report.h"
#include "common/net/descriptors.h"
#include "common/net/http/server.h"
#include "common/net/http/status_page.h"
#include "common/net/status_socket.h"
#include "common/rpc/channel.h"
#include "common/rpc/signals.h"
#include "scheduler/core.h"
#include "scheduler/grpc/grpc_server.h"
#include "scheduler/heap.h"
#include "scheduler/http/errors.h"
#include "scheduler/http/routes.h"

namespace reprise {
namespace {

constexpr absl::Duration kPollPeriod = absl::Milliseconds(20);
// Once it serves, so that an idle scheduler hardly wakes.
constexpr absl::Duration kReadyPollPeriod = absl::Milliseconds(200);
// For last messages, and the errors of streams that were cut, to reach their clients.
constexpr absl::Duration kFlushTime = absl::Seconds(2);
// For a port's threads to show that they are not stuck.
constexpr absl::Duration kTimeToRespond = absl::Seconds(2);
constexpr absl::Duration kPortWatchPeriod = absl::Milliseconds(500);

StatusOr<Ports> PreparePorts(Frontend& frontend, const SchedulerOptions& options) {
  ASSIGN_OR_RETURN(TlsPems tls, TlsPems::Read(options.tls));
  const size_t buffer_bytes = std::max<size_t>(static_cast<size_t>(options.max_queued_mb) << 20,
                                               options.limits.max_request_bytes);
  return Ports{
      .frontend = frontend,
      .options = options,
      .tls = std::move(tls),
      .connections = std::make_shared<net::ConnectionTable>(net::ShareOutDescriptors().service),
      .buffers = std::make_shared<BufferBudget>(buffer_bytes)};
}

StatusOr<std::unique_ptr<http::Server>> StartHttp(const Ports& ports) {
  return http::Server::Start(
      {.name = "http",
       .address = {.host = ports.options.host, .port = ports.options.http_port},
       .tls = ports.tls,
       .connections = ports.connections},
      ports.options.limits.stall_timeout,
      {.on_request = std::bind_front(&http::Routes::Serve, http::Routes(ports)),
       .refusal = [](const Status& error) { return http::ErrorResponse(error); }});
}

net::Vitals VitalsOf(const Frontend& frontend) {
  return {.is_alive = [&] { return frontend.alive(); },
          .is_ready = [&] { return frontend.ready(); },
          .metrics = [&] { return frontend.MetricsText(); }};
}

// Keeps the health service current until a signal comes.
Status Serve(Core& core, rpc::GrpcServer& server, const ReadyReport& ports) {
  bool was_ready = false;
  bool has_reported = false;
  while (!AwaitTerminationSignal(was_ready ? kReadyPollPeriod : kPollPeriod)) {
    // A launcher would wait for ever for workers whose model cannot be read.
    if (!has_reported && core.options.await_workers > 0) RETURN_IF_ERROR(core.catalog.broken());
    server.PublishHealth();
    const bool ready = core.ready();
    if (ready == std::exchange(was_ready, ready)) continue;
    LogInfo(ready ? "ready" : "not ready", {{"workers", core.fleet.AvailableWorkers()}});
    if (ready && !std::exchange(has_reported, true)) ReportReady(core.options.ready_fd, ports);
  }
  return OkStatus();
}

void Drain(Core& core, rpc::GrpcServer& server) {
  core.streams.StopAdding();
  server.PublishHealth();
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
  SkipLockOrderChecks();
  ASSIGN_OR_RETURN(const std::unique_ptr<Core> core, Core::Start(options, ResolveName));
  Frontend frontend(*core);
  Administration administration(*core);
  ASSIGN_OR_RETURN(const Ports ports, PreparePorts(frontend, options));
  ASSIGN_OR_RETURN(const auto grpc, rpc::GrpcServer::Start(ports, administration));
  ASSIGN_OR_RETURN(const auto http, StartHttp(ports));
  const ReadyReport report = {.grpc_port = grpc->tcp().port(), .http_port = http->tcp().port()};

  // A port cannot wait for the other's threads, so its health checks read this verdict.
  const Periodic port_watch("ports", kPortWatchPeriod, [&] {
    core->SetPortsRespond(grpc->tcp().Responds(kTimeToRespond) &&
                          http->tcp().Responds(kTimeToRespond));
  });
  const net::Vitals vitals = VitalsOf(frontend);
  const net::StatusAnswerer answerer(options.status_fd, vitals);
  std::unique_ptr<http::Server> status_page;
  if (options.metrics_port) {
    ASSIGN_OR_RETURN(status_page,
                     http::StartStatusPage({options.host, *options.metrics_port}, vitals));
  }
  LogInfo(
      "listening",
      {{"host", options.host}, {"grpc_port", report.grpc_port}, {"http_port", report.http_port}});

  RETURN_IF_ERROR(Serve(*core, *grpc, report));
  Drain(*core, *grpc);
  http->AwaitIdle(absl::Now() + kFlushTime);
  grpc->Shutdown(absl::Now() + kFlushTime);
  return OkStatus();
}

}  // namespace reprise
