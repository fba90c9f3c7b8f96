#include "scheduler/app/server.h"

#include <functional>

#include "absl/time/clock.h"
#include "common/base/heap.h"
#include "common/base/log.h"
#include "common/flags/ready_report.h"
#include "common/net/descriptors.h"
#include "common/net/http/server.h"
#include "common/net/http/status_page.h"
#include "common/net/status_socket.h"
#include "common/rpc/channel.h"
#include "common/rpc/signals.h"
#include "scheduler/api/anthropic/dialect.h"
#include "scheduler/api/grpc/grpc_server.h"
#include "scheduler/api/http/routes.h"
#include "scheduler/api/openai/dialect.h"
#include "scheduler/api/responses/dialect.h"
#include "scheduler/app/core.h"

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

// `shared` has what the two ports have in common.
net::TcpServerOptions OnPort(net::TcpServerOptions shared, std::string name, int port) {
  shared.name = std::move(name);
  shared.address.port = port;
  return shared;
}

StatusOr<std::unique_ptr<rpc::GrpcServer>> StartGrpc(const SchedulerOptions& options,
                                                     const net::TcpServerOptions& shared,
                                                     Core& core) {
  return rpc::GrpcServer::Start({.tcp = OnPort(shared, "grpc", options.listen.grpc_port),
                                 .stall_timeout = options.limits.stall_timeout,
                                 .max_connection_age = options.listen.max_connection_age},
                                rpc::Services(core.gate(), core.frontend(), core.administration(),
                                              options.limits.max_request_bytes),
                                core.monitor());
}

StatusOr<std::unique_ptr<http::Server>> StartHttp(const SchedulerOptions& options,
                                                  const net::TcpServerOptions& shared, Core& core) {
  const auto routes = std::make_shared<const http::Routes>(
      http::Routes::Options{
          .origins = http::OriginPolicy(options.access, options.listen),
          .needs_keys = !options.access.tenants_file.empty(),
          .max_body_bytes = static_cast<uint64_t>(options.limits.max_request_bytes)},
      core.gate(), core.monitor(),
      std::vector<http::Dialect>{openai::MakeDialect(core.frontend(), options.limits),
                                 responses::MakeDialect(core.frontend(), options.limits),
                                 anthropic::MakeDialect(core.frontend(), options.limits)});
  return http::Server::Start(OnPort(shared, "http", options.listen.http_port),
                             options.limits.stall_timeout,
                             {.on_request = std::bind_front(&http::Routes::Serve, routes),
                              .refusal = std::bind_front(&http::Routes::Refusal, routes)});
}

net::Vitals VitalsOf(const Monitor& monitor) {
  return {.is_alive = [&] { return monitor.alive(); },
          .is_ready = [&] { return monitor.ready(); },
          .metrics = [&] { return monitor.MetricsText(); }};
}

// Keeps the health service current until a signal comes.
Status Serve(const LifecycleOptions& options, Core& core, rpc::GrpcServer& server,
             const ReadyReport& ports) {
  bool was_ready = false;
  bool has_reported = false;
  while (!AwaitTerminationSignal(was_ready ? kReadyPollPeriod : kPollPeriod)) {
    // A launcher would wait for ever for workers whose model cannot be read.
    if (!has_reported && options.await_workers > 0) RETURN_IF_ERROR(core.catalog().broken());
    server.PublishHealth();
    const bool ready = core.monitor().ready();
    if (ready == std::exchange(was_ready, ready)) continue;
    LogInfo(ready ? "ready" : "not ready", {{"workers", core.fleet().AvailableWorkers()}});
    if (ready && !std::exchange(has_reported, true)) ReportReady(options.ready_fd, ports);
  }
  return OkStatus();
}

void Drain(absl::Duration timeout, OpenStreams& streams, rpc::GrpcServer& server) {
  streams.StopAdding();
  server.PublishHealth();
  LogInfo("draining", {{"streams", streams.size()}});
  const absl::Time deadline = absl::Now() + timeout;
  while (streams.size() > 0 && absl::Now() < deadline) {
    if (AwaitTerminationSignal(kPollPeriod)) break;
  }
  streams.AbortAll(Unavailable("the scheduler stopped before the reply was complete"));
}

}  // namespace

Status RunScheduler(const SchedulerOptions& options) {
  KeepNoLargeBlocks();
  SkipLockOrderChecks();
  ASSIGN_OR_RETURN(const std::unique_ptr<Core> core, Core::Start(options, ResolveName));
  ASSIGN_OR_RETURN(TlsPems tls, TlsPems::Read(options.listen.tls));
  const net::TcpServerOptions shared = {
      .address = {.host = options.listen.host},
      .tls = std::move(tls),
      .connections = std::make_shared<net::ConnectionTable>(net::ShareOutDescriptors().service)};
  ASSIGN_OR_RETURN(const auto grpc, StartGrpc(options, shared, *core));
  ASSIGN_OR_RETURN(const auto http, StartHttp(options, shared, *core));
  const ReadyReport report = {.grpc_port = grpc->tcp().port(), .http_port = http->tcp().port()};

  // A port cannot wait for the other's threads, so its health checks read this verdict.
  const Periodic port_watch("ports", kPortWatchPeriod, [&] {
    core->monitor().SetPortsRespond(grpc->tcp().Responds(kTimeToRespond) &&
                                    http->tcp().Responds(kTimeToRespond));
  });
  const net::Vitals vitals = VitalsOf(core->monitor());
  const net::StatusAnswerer answerer(options.lifecycle.status_fd, vitals);
  std::unique_ptr<http::Server> status_page;
  if (options.listen.metrics_port) {
    ASSIGN_OR_RETURN(status_page, http::StartStatusPage(
                                      {options.listen.host, *options.listen.metrics_port}, vitals));
  }
  LogInfo("listening", {{"host", options.listen.host},
                        {"grpc_port", report.grpc_port},
                        {"http_port", report.http_port}});

  RETURN_IF_ERROR(Serve(options.lifecycle, *core, *grpc, report));
  Drain(options.lifecycle.drain_timeout, core->streams(), *grpc);
  http->AwaitIdle(absl::Now() + kFlushTime);
  grpc->Shutdown(absl::Now() + kFlushTime);
  return OkStatus();
}

}  // namespace reprise
