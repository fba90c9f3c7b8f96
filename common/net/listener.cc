#include "common/net/listener.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "common/base/log.h"

namespace reprise::net {
namespace {

constexpr absl::Duration kPauseAfterFailure = absl::Milliseconds(50);

void SetOption(int socket, int level, int option, int value) {
  setsockopt(socket, level, option, &value, sizeof value);
}

in_port_t& PortOf(sockaddr& address) {
  return address.sa_family == AF_INET6 ? reinterpret_cast<sockaddr_in6&>(address).sin6_port
                                       : reinterpret_cast<sockaddr_in&>(address).sin_port;
}

std::string SystemReason() { return std::generic_category().message(errno); }

}  // namespace

StatusOr<std::unique_ptr<Listener>> Listener::Start(const ListenAddress& address,
                                                    std::shared_ptr<ConnectionTable> table,
                                                    Acceptor on_accept) {
  std::unique_ptr<Listener> listener(new Listener(std::move(table), std::move(on_accept)));
  listener->port_ = address.port;
  // Either wildcard falls back on IPv4's, for a machine without IPv6.
  const bool is_any = address.host == "::" || (address.any_takes_ipv6 && address.host == "0.0.0.0");
  if (!is_any || !listener->Bind("::").ok()) {
    RETURN_IF_ERROR(listener->Bind(is_any ? "0.0.0.0" : address.host));
  }
  listener->thread_ = std::jthread(&Listener::Run, listener.get());
  return listener;
}

Listener::~Listener() {
  stopping_.Notify();
  for (const UniqueFd& socket : sockets_) shutdown(socket.get(), SHUT_RDWR);  // Ends the poll.
}

Status Listener::Bind(const std::string& host) {
  const addrinfo wanted = {.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(host.c_str(), "0", &wanted, &first); error != 0) {
    return Unavailable("{}", gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> addresses(first, freeaddrinfo);
  std::vector<std::string> seen;  // A hosts file may repeat an address.
  Status failure;
  for (addrinfo* next = first; next != nullptr; next = next->ai_next) {
    std::string bytes(reinterpret_cast<const char*>(next->ai_addr), next->ai_addrlen);
    if (std::ranges::find(seen, bytes) != seen.end()) continue;
    seen.push_back(std::move(bytes));

    UniqueFd socket(::socket(next->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (socket) SetOption(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
    if (socket && next->ai_family == AF_INET6)
      SetOption(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
    PortOf(*next->ai_addr) = htons(port_);
    if (socket && bind(socket.get(), next->ai_addr, next->ai_addrlen) == 0 &&
        listen(socket.get(), SOMAXCONN) == 0 &&
        getsockname(socket.get(), next->ai_addr, &next->ai_addrlen) == 0) {
      port_ = ntohs(PortOf(*next->ai_addr));
      sockets_.push_back(std::move(socket));
      continue;
    }
    // A name may have addresses of a kind that this machine lacks.
    const bool is_taken = errno == EADDRINUSE;
    failure = Unavailable("{}", SystemReason());
    if (is_taken) return failure;
  }
  return sockets_.empty() ? failure : OkStatus();
}

void Listener::Run() {
  std::vector<pollfd> ports;
  ports.reserve(sockets_.size());
  for (const UniqueFd& socket : sockets_) ports.push_back({.fd = socket.get(), .events = POLLIN});
  while (!stopping_.HasBeenNotified()) {
    if (poll(ports.data(), ports.size(), -1) < 0) {
      stopping_.WaitForNotificationWithTimeout(kPauseAfterFailure);
      continue;
    }
    for (const pollfd& port : ports) {
      if (port.revents == POLLIN) AcceptFrom(port.fd);
    }
  }
}

void Listener::AcceptFrom(int socket) {
  std::unique_ptr<ConnectionTable::Seat> seat = table_->Admit();
  if (seat == nullptr) return;
  const int connection = accept4(socket, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (connection >= 0) {
    is_failing_ = false;
    SetOption(connection, IPPROTO_TCP, TCP_NODELAY, 1);
    SetOption(connection, SOL_SOCKET, SO_KEEPALIVE, 1);
    return on_accept_(connection, std::move(seat));
  }
  if (errno == EAGAIN || errno == ECONNABORTED || errno == EINVAL) return;
  // Descriptors or memory have run out, which trying again at once would not cure.
  if (!std::exchange(is_failing_, true)) {
    LogWarning("cannot accept a connection for now", {{"error", SystemReason()}, {"port", port_}});
  }
  seat.reset();
  stopping_.WaitForNotificationWithTimeout(kPauseAfterFailure);
}

}  // namespace reprise::net
