#include "common/net/http/server.h"

#include <utility>

namespace reprise::http {

StatusOr<std::unique_ptr<Server>> Server::Start(const net::TcpServerOptions& options,
                                                absl::Duration stall_timeout, Handlers handlers) {
  std::unique_ptr<Server> server(new Server(std::move(handlers)));
  ConnectionObserver& observer = *server;
  auto tcp = net::TcpServer::Start(options, [&observer, stall_timeout](auto socket) {
    std::make_shared<Connection>(std::move(socket), observer, stall_timeout)->Start();
  });
  const HostPort address = {.host = options.address.host, .port = options.address.port};
  RETURN_IF_ERROR(WithContext(tcp.status(), "cannot serve HTTP on " + address.ToString()));
  server->tcp_ = *std::move(tcp);
  return server;
}

void Server::AwaitIdle(absl::Time deadline) {
  const absl::MutexLock lock(&mutex_);
  mutex_.AwaitWithDeadline(
      absl::Condition(+[](int* open) { return *open == 0; }, &open_requests_), deadline);
}

void Server::OnRequest(const std::shared_ptr<Connection>& connection) {
  {
    const absl::MutexLock lock(&mutex_);
    ++open_requests_;
  }
  handlers_.on_request(connection);
}

void Server::OnRequestEnd() {
  const absl::MutexLock lock(&mutex_);
  --open_requests_;
}

}  // namespace reprise::http
