#include "common/rpc/handover.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <string_view>

#include "absl/time/time.h"

namespace reprise {
namespace {

constexpr absl::Duration kSweepPeriod = absl::Seconds(1);
// A worker writes to each of its schedulers at least twice a second.
constexpr unsigned kIdleAfterMs = 2000;

}  // namespace

Handover::~Handover() {
  is_stopping_ = true;
  Wake();
  thread_.join();
  const absl::MutexLock lock(&mutex_);
  connections_.clear();
}

bool Handover::Track(int socket, std::unique_ptr<net::ConnectionTable::Seat> seat) {
  sockaddr_storage storage{};
  auto* const address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  UniqueFd second(fcntl(socket, F_DUPFD_CLOEXEC, 0));
  if (!second || getpeername(socket, address, &size) != 0 ||
      getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return false;
  }
  // gRPC names an IPv4 peer of an IPv6 socket by its IPv4 address, and escapes a zone.
  std::string_view name = host.data();
  if (name.starts_with("::ffff:")) name.remove_prefix(name.rfind(':') + 1);
  name = name.substr(0, name.find('%'));

  seat->OnEviction([this, fd = second.get()] {
    shutdown(fd, SHUT_RDWR);  // gRPC sees the connection end, and closes its own descriptor.
    Wake();
  });
  const absl::MutexLock lock(&mutex_);
  connections_.emplace(port.data(),
                       Connection{std::string(name), std::move(second), std::move(seat)});
  return true;
}

void Handover::Vouch(const std::string& peer) {
  const absl::MutexLock lock(&mutex_);
  auto [next, end] = connections_.equal_range(peer.substr(peer.rfind(':') + 1));
  for (; next != end; ++next) {
    const Connection& connection = next->second;
    if (peer.find(connection.host) == std::string::npos) continue;
    // With no room it is served all the same, until a newcomer needs its place.
    connection.seat->Claim("").IgnoreError();
  }
}

void Handover::Wake() {
  const absl::MutexLock lock(&wake_mutex_);
  is_woken_ = true;
}

void Handover::Run() {
  while (!is_stopping_) {
    {
      const absl::MutexLock lock(&wake_mutex_);
      wake_mutex_.AwaitWithTimeout(absl::Condition(&is_woken_), kSweepPeriod);
      is_woken_ = false;
    }
    const absl::MutexLock lock(&mutex_);
    std::erase_if(connections_, [](const auto& entry) {
      const Connection& connection = entry.second;
      tcp_info info{};
      socklen_t size = sizeof info;
      getsockopt(connection.socket.get(), IPPROTO_TCP, TCP_INFO, &info, &size);
      connection.seat->SetIdle(info.tcpi_last_data_sent > kIdleAfterMs);
      // gRPC shuts a socket down before it closes it.
      return info.tcpi_state != TCP_ESTABLISHED;
    });
  }
}

}  // namespace reprise
