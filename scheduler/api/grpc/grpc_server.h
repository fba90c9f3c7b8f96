#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "common/base/status.h"
#include "common/net/tcp_server.h"
#include "scheduler/api/grpc/health.h"
#include "scheduler/api/grpc/services.h"
#include "scheduler/api/grpc/session.h"

namespace reprise::rpc {

// The scheduler's gRPC port (docs/reference/grpc-api.md). No thread is held for a connection or a
// call. Thread-safe.
class GrpcServer {
 public:
  struct Options {
    net::TcpServerOptions tcp;
    absl::Duration stall_timeout;  // These two are as in SessionOptions.
    absl::Duration max_connection_age;
  };

  // `monitor` must outlive it.
  static StatusOr<std::unique_ptr<GrpcServer>> Start(Options options, Services services,
                                                     const Monitor& monitor);
  // Closes every connection, which cancels what it was serving.
  ~GrpcServer() { tcp_.reset(); }

  const net::TcpServer& tcp() const { return *tcp_; }

  // Call it now and then, for those who watch the health service.
  void PublishHealth() { health_.Publish(); }

  // Refuses new calls, and waits until every answer has been sent, or until `deadline`.
  void Shutdown(absl::Time deadline);

 private:
  GrpcServer(const Options& options, Services services, const Monitor& monitor);

  void OnAccept(std::shared_ptr<net::Socket> socket);
  void OnCall(const CallPointer& call, const CallHead& head);
  bool IsQuiet() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return sessions_.empty(); }

  const std::vector<std::string> service_names_;
  const Services services_;
  Health health_;
  const SessionOptions session_options_;

  absl::Mutex mutex_;
  absl::flat_hash_set<std::shared_ptr<Session>> sessions_ ABSL_GUARDED_BY(mutex_);
  bool is_stopping_ ABSL_GUARDED_BY(mutex_) = false;

  std::unique_ptr<net::TcpServer> tcp_;
};

}  // namespace reprise::rpc
