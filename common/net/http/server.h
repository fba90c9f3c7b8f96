#pragma once

#include <functional>
#include <memory>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "common/base/status.h"
#include "common/net/http/connection.h"
#include "common/net/tcp_server.h"

namespace reprise::http {

// HTTP/1.1 on one port. No thread is held for a connection. Thread-safe.
class Server final : private ConnectionObserver {
 public:
  // Both run on the connection's thread, and are as in ConnectionObserver.
  struct Handlers {
    std::function<void(const std::shared_ptr<Connection>&)> on_request;
    std::function<Response(const Status&)> refusal;
  };

  static StatusOr<std::unique_ptr<Server>> Start(const net::TcpServerOptions& options,
                                                 absl::Duration stall_timeout, Handlers handlers);
  // Closes every connection, which cancels what it was serving.
  ~Server() override { tcp_.reset(); }

  const net::TcpServer& tcp() const { return *tcp_; }

  // Waits until every answer has been sent, or until `deadline`. The port stays open meanwhile, so
  // that probes are answered and new requests hear why they are refused.
  void AwaitIdle(absl::Time deadline);

 private:
  explicit Server(Handlers handlers) : handlers_(std::move(handlers)) {}

  void OnRequest(const std::shared_ptr<Connection>& connection) override;
  void OnRequestEnd() override;
  Response Refusal(const Status& error) const override { return handlers_.refusal(error); }

  const Handlers handlers_;
  absl::Mutex mutex_;
  int open_requests_ ABSL_GUARDED_BY(mutex_) = 0;
  std::unique_ptr<net::TcpServer> tcp_;
};

}  // namespace reprise::http
