#pragma once

#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/synchronization/notification.h"
#include "common/base/status.h"
#include "common/base/unique_fd.h"
#include "common/net/connection_table.h"

namespace reprise::net {

struct ListenAddress {
  std::string host;             // It listens on every address of a name. "::" takes IPv4 too.
  int port = 0;                 // 0 takes a free one.
  bool any_takes_ipv6 = false;  // So does "0.0.0.0" take IPv6, as is gRPC's custom.
};

// Accepts TCP connections on a thread of its own, as fast as a table has room for them. No failure
// stops it for good.
class Listener {
 public:
  // Takes over the socket, which does not block and sends small writes at once.
  using Acceptor = std::function<void(int socket, std::unique_ptr<ConnectionTable::Seat>)>;

  // The error gives the system's reason alone.
  static StatusOr<std::unique_ptr<Listener>> Start(const ListenAddress& address,
                                                   std::shared_ptr<ConnectionTable> table,
                                                   Acceptor on_accept);
  ~Listener();

  int port() const { return port_; }

 private:
  Listener(std::shared_ptr<ConnectionTable> table, Acceptor on_accept)
      : table_(std::move(table)), on_accept_(std::move(on_accept)) {}

  Status Bind(const std::string& host);
  void Run();
  void AcceptFrom(int socket);

  const std::shared_ptr<ConnectionTable> table_;
  const Acceptor on_accept_;
  std::vector<UniqueFd> sockets_;
  int port_ = 0;
  bool is_failing_ = false;
  absl::Notification stopping_;
  std::jthread thread_;
};

}  // namespace reprise::net
