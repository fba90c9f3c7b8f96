#include "scheduler/http/http_server.h"

#include <sys/resource.h>

#include <utility>

namespace reprise {
namespace {

// Every stream takes a file descriptor, and the usual soft limit is only 1,024.
void RaiseOpenFileLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(Frontend& frontend,
                                                        const SchedulerOptions& options) {
  RaiseOpenFileLimit();
  ASSIGN_OR_RETURN(const TlsPems tls, TlsPems::Read(options.tls));
  std::unique_ptr<HttpServer> server(new HttpServer(frontend, options));
  ASSIGN_OR_RETURN(server->listener_,
                   http::Listener::Start({options.host, options.http_port}, tls,
                                         std::bind_front(&HttpServer::OnAccept, server.get())));
  return server;
}

HttpServer::HttpServer(Frontend& frontend, const SchedulerOptions& options)
    : routes_(frontend, options), stall_timeout_(options.limits.stall_timeout) {}

HttpServer::~HttpServer() {
  {
    const absl::MutexLock lock(&mutex_);
    is_closing_ = true;
    for (const ConnectionPointer& connection : connections_) {
      connection->Post([connection] { connection->Close(); });
    }
  }
  listener_.reset();
}

void HttpServer::AwaitIdle(absl::Time deadline) {
  const absl::MutexLock lock(&mutex_);
  mutex_.AwaitWithDeadline(
      absl::Condition(+[](int* open) { return *open == 0; }, &open_requests_), deadline);
}

void HttpServer::OnAccept(std::shared_ptr<http::Socket> socket) {
  http::ConnectionObserver& observer = *this;
  const auto connection =
      std::make_shared<http::Connection>(std::move(socket), observer, stall_timeout_);
  {
    const absl::MutexLock lock(&mutex_);
    if (is_closing_) return;
    connections_.insert(connection);
  }
  connection->Start();
}

void HttpServer::OnRequest(const ConnectionPointer& connection) {
  {
    const absl::MutexLock lock(&mutex_);
    ++open_requests_;
  }
  routes_.Serve(connection);
}

void HttpServer::OnRequestEnd() {
  const absl::MutexLock lock(&mutex_);
  --open_requests_;
}

void HttpServer::OnClose(const ConnectionPointer& connection) {
  const absl::MutexLock lock(&mutex_);
  connections_.erase(connection);
}

}  // namespace reprise
