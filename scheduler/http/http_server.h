#pragma once

#include <memory>

#include "absl/container/flat_hash_set.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "common/base/status.h"
#include "scheduler/frontend.h"
#include "scheduler/http/connection.h"
#include "scheduler/http/network.h"
#include "scheduler/http/routes.h"
#include "scheduler/options.h"

namespace reprise {

// The OpenAI API, probes and metrics over HTTP/1.1, as docs/http-api.md describes them. No thread
// is held for a connection. Thread-safe.
class HttpServer final : private http::ConnectionObserver {
 public:
  // Listens on the options' host and HTTP port. `frontend` must outlive the server.
  static StatusOr<std::unique_ptr<HttpServer>> Start(Frontend& frontend,
                                                     const SchedulerOptions& options);
  // Closes every connection, which cancels what it was serving.
  ~HttpServer() override;

  int port() const { return listener_->port(); }

  // Waits until every answer has been sent, or until `deadline`. The port stays open meanwhile, so
  // that probes are answered and new requests hear why they are refused.
  void AwaitIdle(absl::Time deadline);

 private:
  using ConnectionPointer = std::shared_ptr<http::Connection>;

  HttpServer(Frontend& frontend, const SchedulerOptions& options);

  void OnAccept(std::shared_ptr<http::Socket> socket);
  void OnRequest(const ConnectionPointer& connection) override;
  void OnRequestEnd() override;
  void OnClose(const ConnectionPointer& connection) override;

  const http::Routes routes_;
  const absl::Duration stall_timeout_;

  absl::Mutex mutex_;
  absl::flat_hash_set<ConnectionPointer> connections_ ABSL_GUARDED_BY(mutex_);
  int open_requests_ ABSL_GUARDED_BY(mutex_) = 0;
  bool is_closing_ ABSL_GUARDED_BY(mutex_) = false;

  std::unique_ptr<http::Listener> listener_;
};

}  // namespace reprise
