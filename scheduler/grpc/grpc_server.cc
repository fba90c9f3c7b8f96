#include "scheduler/grpc/grpc_server.h"

#include <functional>
#include <utility>

#include "scheduler/grpc/reflection.h"

namespace reprise::rpc {

StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(const Ports& ports,
                                                        Administration& administration) {
  std::unique_ptr<GrpcServer> server(new GrpcServer(ports, administration));
  const HostPort address = {.host = ports.options.host, .port = ports.options.grpc_port};
  auto tcp = net::TcpServer::Start(
      {.name = "grpc",
       .address = {.host = address.host, .port = address.port, .any_takes_ipv6 = true},
       .tls = ports.tls,
       .offers_http2 = true,
       .connections = ports.connections},
      std::bind_front(&GrpcServer::OnAccept, server.get()));
  RETURN_IF_ERROR(WithContext(tcp.status(), "cannot listen on " + address.ToString()));
  server->tcp_ = *std::move(tcp);
  return server;
}

GrpcServer::GrpcServer(const Ports& ports, Administration& administration)
    : service_names_{"reprise.v1.Inference", "reprise.v1.Admin", "grpc.health.v1.Health",
                     "grpc.reflection.v1alpha.ServerReflection"},
      services_(ports, administration),
      health_(ports.frontend, service_names_),
      session_options_{.stall_timeout = ports.options.limits.stall_timeout,
                       .max_age = ports.options.max_connection_age,
                       .on_call = std::bind_front(&GrpcServer::OnCall, this)} {}

void GrpcServer::OnAccept(std::shared_ptr<net::Socket> socket) {
  const auto session =
      std::make_shared<Session>(std::move(socket), session_options_, [this](Session& done) {
        const absl::MutexLock lock(&mutex_);
        sessions_.erase(done.shared_from_this());
      });
  session->Start();
  const absl::MutexLock lock(&mutex_);
  sessions_.insert(session);
  if (is_stopping_) session->Post([session] { session->Stop(); });
}

void GrpcServer::OnCall(const CallPointer& call, const CallHead& head) {
  if (head.path == "/grpc.health.v1.Health/Check") return health_.Check(call);
  if (head.path == "/grpc.health.v1.Health/Watch") return health_.Watch(call);
  if (head.path == "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo") {
    return ServeReflection(call, service_names_);
  }
  services_.Serve(call, head);
}

void GrpcServer::Shutdown(absl::Time deadline) {
  const absl::MutexLock lock(&mutex_);
  is_stopping_ = true;
  for (const std::shared_ptr<Session>& session : sessions_) {
    session->Post([session] { session->Stop(); });
  }
  mutex_.AwaitWithDeadline(absl::Condition(this, &GrpcServer::IsQuiet), deadline);
}

}  // namespace reprise::rpc
