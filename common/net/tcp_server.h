// TCP and TLS on a fixed number of threads. Hides Boost.Asio, which is slow to compile.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "common/base/status.h"
#include "common/net/connection_table.h"
#include "common/net/endpoint.h"
#include "common/net/listener.h"

namespace reprise::net {

// A client's connection. It belongs to one thread, which runs its callbacks and on which every
// method but Post must be called. One read and one write may be under way at a time.
class Socket {
 public:
  virtual ~Socket() = default;

  // Runs `work` on the socket's thread, or drops it if the server is gone. Thread-safe.
  virtual void Post(std::function<void()> work) = 0;

  // `done` gets some bytes, valid until the next read, or none if the connection has ended.
  virtual void Read(std::function<void(std::string_view)> done) = 0;
  // Sends some of `bytes`, which must last until `done` is told how many: 0 if it has ended.
  virtual void Write(std::string_view bytes, std::function<void(size_t)> done) = 0;

  // The port that the client dialled.
  virtual int local_port() const = 0;

  // As those of its ConnectionTable::Seat.
  virtual Status Claim(const std::string& owner) = 0;
  virtual void SetIdle(bool is_idle) = 0;

  // Runs `work` after `delay` unless it has closed, in place of what an earlier call asked for.
  // Infinite means never.
  virtual void After(absl::Duration delay, std::function<void()> work) = 0;
  void CloseAfter(absl::Duration delay) {
    After(delay, [this] { Close(); });
  }

  virtual void StopSending() = 0;
  // Ends what is under way. The server does this too, to make room and when it stops.
  virtual void Close() = 0;
  // `closed` runs once, soon after the first Close. Until then, all that it holds is kept alive.
  virtual void OnClosed(std::function<void()> closed) = 0;
};

struct TcpServerOptions {
  std::string name;  // Debuggers show its threads as NAME-0, NAME-1 and so on. Keep it short.
  ListenAddress address;
  // It speaks TLS if this has a certificate, and asks clients for theirs if it has an authority.
  TlsPems tls;
  bool offers_http2 = false;  // In the TLS handshake.
  int threads = 0;            // 0 suits the machine.
  std::shared_ptr<ConnectionTable> connections;
};

// Fails if a server could not use these, as when the key is not the certificate's.
Status CheckServerTls(const TlsPems& tls);

// Thread-safe.
class TcpServer {
 public:
  using Acceptor = std::function<void(std::shared_ptr<Socket>)>;

  // `on_accept` runs on the new socket's thread. The error gives the reason alone.
  static StatusOr<std::unique_ptr<TcpServer>> Start(const TcpServerOptions& options,
                                                    Acceptor on_accept);
  // Stops listening, closes every socket, and waits for their callbacks.
  ~TcpServer();

  int port() const;

  // Whether each of its threads gets to new work within `timeout`. Do not call it on one of them.
  bool Responds(absl::Duration timeout) const;

 private:
  struct State;

  TcpServer();

  const std::unique_ptr<State> state_;
};

}  // namespace reprise::net
