#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "common/base/status.h"
#include "common/rpc/endpoint.h"

namespace grpc {
class Server;
class Service;
}  // namespace grpc

namespace reprise {

struct RpcServerOptions {
  std::string host = "127.0.0.1";
  int port = 0;  // 0 takes a free one.
  TlsFiles tls;
  int max_request_bytes = 32 << 20;
  // After this long a client is asked to connect again, so that it finds new replicas. Its calls in
  // progress go on for as long as they need.
  absl::Duration max_connection_age = absl::InfiniteDuration();
};

// A gRPC server with reflection and the standard health service. The health of "" and of each
// service's name says whether it is ready; that of "liveness" is SERVING while it runs at all.
// Thread-safe.
class RpcServer {
 public:
  struct NamedService {
    std::string name;        // "reprise.v1.Worker"
    grpc::Service* service;  // Outlives the server.
  };

  // Listens, and is not yet ready. Fails if the port is taken or the TLS files are bad.
  static StatusOr<std::unique_ptr<RpcServer>> Start(const RpcServerOptions& options,
                                                    const std::vector<NamedService>& services);
  ~RpcServer();

  int port() const { return port_; }
  void SetReady(bool ready);

  // Refuses new calls, waits up to `grace` for those in progress and cancels the rest. Returns when
  // every handler and reactor is done. The destructor does this with no grace.
  void Shutdown(absl::Duration grace);

 private:
  RpcServer() = default;

  std::unique_ptr<grpc::Server> server_;
  std::vector<std::string> health_names_ = {""};
  int port_ = 0;
};

}  // namespace reprise
