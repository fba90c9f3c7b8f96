#pragma once

#include <memory>
#include <string>

#include "common/base/status.h"
#include "common/net/endpoint.h"

namespace grpc {
class Channel;
}

namespace reprise {

// Debian's Abseil records the order of every lock taken, gRPC's included, behind one spin lock.
// This stops it, for the whole process. Channels and servers call it.
void SkipLockOrderChecks();

struct ChannelOptions {
  TlsFiles tls;
  // Use TLS even with no file set, trusting the system's authorities.
  bool force_tls = false;
  // The name that the server's certificate must bear, if it is not the host dialled.
  std::string server_name;
};

// A channel to `target` ("host:port") with a connection of its own, which it makes on first use and
// remakes within half a second of the server's return. It takes replies of any size and ignores
// proxy variables. Fails only on bad TLS files.
StatusOr<std::shared_ptr<grpc::Channel>> OpenChannel(const std::string& target,
                                                     const ChannelOptions& options = {});

}  // namespace reprise
