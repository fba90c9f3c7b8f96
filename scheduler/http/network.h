// TCP and TLS on a fixed number of threads. Hides Boost.Asio, which is slow to compile.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "common/base/status.h"
#include "common/rpc/endpoint.h"

namespace reprise::http {

// A client's connection. It belongs to one thread, which runs its callbacks and on which every
// method but Post must be called. One read and one write may be under way at a time.
class Socket {
 public:
  virtual ~Socket() = default;

  // Runs `work` on the socket's thread, or drops it if the listener is gone. Thread-safe.
  virtual void Post(std::function<void()> work) = 0;

  // `done` gets some bytes, valid until the next read, or none if the connection has ended.
  virtual void Read(std::function<void(std::string_view)> done) = 0;
  // Sends some of `bytes`, which must last until `done` is told how many: 0 if it has ended.
  virtual void Write(std::string_view bytes, std::function<void(size_t)> done) = 0;

  // Closes the socket after `delay`, in place of any earlier deadline. Infinite means never.
  virtual void CloseAfter(absl::Duration delay) = 0;
  virtual void StopSending() = 0;
  // Ends what is under way.
  virtual void Close() = 0;
};

class Listener {
 public:
  using Acceptor = std::function<void(std::shared_ptr<Socket>)>;

  // Port 0 takes a free one. Speaks TLS if `tls` has a certificate, and asks clients for theirs if
  // it has an authority. `on_accept` runs on the new socket's thread.
  static StatusOr<std::unique_ptr<Listener>> Start(const HostPort& address, const TlsPems& tls,
                                                   Acceptor on_accept);
  // Stops listening, then waits for every socket to be closed.
  ~Listener();

  int port() const;

 private:
  class State;

  explicit Listener(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace reprise::http
