#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "common/base/status.h"
#include "common/net/endpoint.h"
#include "common/net/listener.h"
#include "common/rpc/handover.h"

namespace grpc {
class Server;
class Service;
}  // namespace grpc

namespace reprise {

struct RpcServerOptions {
  std::string host = "127.0.0.1";
  int port = 0;  // 0 takes a free one.
  TlsFiles tls;
  // A call of a synchronous service, such as reflection, takes a thread. Others take none.
  int max_threads = 8;
};

// A gRPC server with reflection and the standard health service. The health of "" and of each
// service's name says whether it is ready; that of "liveness" says whether it is alive, as it is at
// first.
//
// It suits clients that are trusted, or that must show a certificate. Connections are bounded, and
// one that has called none of the services gives way to a newcomer. Calls and bytes are bounded
// too, but not shared fairly. Thread-safe.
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
  void SetAlive(bool alive);

  // Refuses new calls, waits up to `grace` for those in progress and cancels the rest. Returns when
  // every handler and reactor is done. The destructor does this with no grace.
  void Shutdown(absl::Duration grace);

 private:
  RpcServer() = default;

  Handover handover_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<net::Listener> listener_;
  std::vector<std::string> health_names_ = {""};
  int port_ = 0;
  std::atomic<bool> alive_ = false;
};

}  // namespace reprise
