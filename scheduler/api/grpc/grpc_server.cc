#include "scheduler/api/grpc/grpc_server.h"

#include <functional>
#include <utility>

#include "scheduler/api/grpc/reflection.h"

namespace reprise::rpc {

StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(Options options, Services services,
                                                        const Monitor& monitor) {
  std::unique_ptr<GrpcServer> server(new GrpcServer(options, std::move(services), monitor));
  const HostPort address = {.host = options.tcp.address.host, .port = options.tcp.address.port};
  options.tcp.address.any_takes_ipv6 = true;
  options.tcp.offers_http2 = true;
  auto tcp =
      net::TcpServer::Start(options.tcp, std::bind_front(&GrpcServer::OnAccept, server.get()));
  RETURN_IF_ERROR(WithContext(tcp.status(), "cannot listen on " + address.ToString()));
  server->tcp_ = *std::move(tcp);
  return server;
}

GrpcServer::GrpcServer(const Options& options, Services services, const Monitor& monitor)
    : service_names_{"reprise.v1.Inference", "reprise.v1.Admin", "grpc.health.v1.Health",
                     "grpc.reflection.v1alpha.ServerReflection"},
      services_(std::move(services)),
      health_(monitor, service_names_),
      session_options_{.stall_timeout = options.stall_timeout,
                       .max_age = options.max_connection_age,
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
