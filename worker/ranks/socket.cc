#include "worker/ranks/socket.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <memory>
#include <system_error>

#include "absl/functional/function_ref.h"
#include "worker/ranks/local_peer.h"

namespace reprise::ranks {
namespace {

constexpr absl::Duration kDialTimeout = absl::Seconds(5);
// The first byte of a TLS handshake. No frame begins with it.
constexpr char kTlsHandshake = 22;
// How much passes through TLS at a time, which bounds its buffers.
constexpr size_t kTlsPiece = 64 << 10;

struct FrameHeader {
  FrameKind kind;
  uint64_t bytes;
};

std::string LastError() {
  return errno == EAGAIN || errno == EINPROGRESS ? "timed out"
                                                 : std::generic_category().message(errno);
}

template <typename T>
void SetOption(int fd, int level, int name, const T& value) {
  setsockopt(fd, level, name, &value, sizeof value);
}

bool Poll(int fd, int16_t event, absl::Duration timeout) {
  pollfd request = {.fd = fd, .events = event};
  return poll(&request, 1, static_cast<int>(absl::ToInt64Milliseconds(timeout))) > 0;
}

// A new socket on which `use` has succeeded, with the first of the host's addresses that allows it.
StatusOr<UniqueFd> OpenFirst(const HostPort& address, std::string_view action,
                             absl::FunctionRef<bool(int, const addrinfo&)> use) {
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int code =
      getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found);
  if (code != 0) return Unavailable("cannot resolve {}: {}", address.host, gai_strerror(code));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  std::string reason;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    UniqueFd fd(socket(entry->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (fd && use(fd.get(), *entry)) return fd;
    reason = LastError();
  }
  return Unavailable("cannot {} {}: {}", action, address.ToString(), reason);
}

// At least one byte.
StatusOr<size_t> ReceiveSome(int fd, std::span<char> buffer, int flags = 0) {
  const ssize_t count = TEMP_FAILURE_RETRY(recv(fd, buffer.data(), buffer.size(), flags));
  if (count <= 0) return Unavailable("{}", count == 0 ? "the connection closed" : LastError());
  return static_cast<size_t>(count);
}

Status SendAll(int fd, std::string_view bytes, int flags) {
  while (!bytes.empty()) {
    const ssize_t count = send(fd, bytes.data(), bytes.size(), flags | MSG_NOSIGNAL);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return Unavailable("{}", LastError());
    bytes.remove_prefix(count);
  }
  return OkStatus();
}

}  // namespace

Socket::Socket(UniqueFd fd) : fd_(std::move(fd)) {
  SetOption(fd_.get(), IPPROTO_TCP, TCP_NODELAY, 1);
}

StatusOr<std::pair<Socket, Socket>> Socket::Pair() {
  std::array<int, 2> fds{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds.data()) != 0) {
    return ResourceExhausted("cannot make a pair of sockets: {}", LastError());
  }
  return std::pair(Socket(UniqueFd(fds[0])), Socket(UniqueFd(fds[1])));
}

StatusOr<Socket> Socket::Listen(const HostPort& address) {
  StatusOr<UniqueFd> fd = OpenFirst(address, "listen on", [](int fd, const addrinfo& entry) {
    SetOption(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    if (entry.ai_family == AF_INET6) SetOption(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    return bind(fd, entry.ai_addr, entry.ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0;
  });
  // "::" means every address, also on a machine without IPv6.
  if (!fd.ok() && address.host == "::") return Listen({"0.0.0.0", address.port});
  RETURN_IF_ERROR(fd.status());
  return Socket(*std::move(fd));
}

StatusOr<Socket> Socket::Dial(const HostPort& address) {
  ASSIGN_OR_RETURN(UniqueFd fd, OpenFirst(address, "reach", [](int fd, const addrinfo& entry) {
                     SetOption(fd, SOL_SOCKET, SO_SNDTIMEO, absl::ToTimeval(kDialTimeout));
                     return connect(fd, entry.ai_addr, entry.ai_addrlen) == 0;
                   }));
  return Socket(std::move(fd));
}

StatusOr<Socket> Socket::Accept() const {
  UniqueFd fd(accept4(fd_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!fd) return Unavailable("cannot accept a connection: {}", LastError());
  return Socket(std::move(fd));
}

bool Socket::PeerOpensWithTls() const {
  char first = 0;
  return ReceiveSome(fd_.get(), {&first, 1}, MSG_PEEK).ok() && first == kTlsHandshake;
}

Status Socket::StartTls(const TlsContext& context, TlsSession::Role role) {
  tls_ = std::make_unique<TlsSession>(context, role);
  while (true) {
    const StatusOr<bool> is_complete = tls_->Shake();
    // After a failure too, for the output then tells the peer why.
    const Status sent = SendAll(fd_.get(), tls_->TakeOutput(), 0);
    RETURN_IF_ERROR(is_complete.status());
    RETURN_IF_ERROR(sent);
    if (*is_complete) return OkStatus();
    RETURN_IF_ERROR(FeedTls());
  }
}

StatusOr<uid_t> Socket::UserOfPeer() const { return UserOfLocalPeer(fd_.get()); }

Status Socket::FeedTls() const {
  std::array<char, kTlsPiece> received;
  ASSIGN_OR_RETURN(const size_t count, ReceiveSome(fd_.get(), received));
  tls_->Feed({received.data(), count});
  return OkStatus();
}

Status Socket::ReadAll(char* data, size_t size) const {
  for (std::span<char> rest(data, size); !rest.empty();) {
    ASSIGN_OR_RETURN(const size_t count, tls_ ? tls_->Decrypt(rest) : ReceiveSome(fd_.get(), rest));
    if (count == 0) RETURN_IF_ERROR(FeedTls());
    rest = rest.subspan(count);
  }
  return OkStatus();
}

Status Socket::WriteAll(std::string_view bytes, int flags) const {
  if (tls_ == nullptr) return SendAll(fd_.get(), bytes, flags);
  for (size_t at = 0; at < bytes.size(); at += kTlsPiece) {
    RETURN_IF_ERROR(tls_->Encrypt(bytes.substr(at, kTlsPiece)));
    RETURN_IF_ERROR(SendAll(fd_.get(), tls_->TakeOutput(), flags));
  }
  return OkStatus();
}

void Socket::SetTimeout(absl::Duration timeout) const {
  SetOption(fd_.get(), SOL_SOCKET, SO_RCVTIMEO, absl::ToTimeval(timeout));
  SetOption(fd_.get(), SOL_SOCKET, SO_SNDTIMEO, absl::ToTimeval(timeout));
}

bool Socket::AwaitReadable(absl::Duration timeout) const {
  return (tls_ != nullptr && tls_->HasInput()) || Poll(fd_.get(), POLLIN, timeout);
}

bool Socket::IsWritable() const { return Poll(fd_.get(), POLLOUT, absl::ZeroDuration()); }

StatusOr<Frame> Socket::Read(uint64_t most_bytes) const {
  FrameHeader header{};
  RETURN_IF_ERROR(ReadAll(reinterpret_cast<char*>(&header), sizeof header));
  if (header.kind > FrameKind::kFarewell || header.bytes > most_bytes) {
    return DataLoss("what it sent is not a rank's message");
  }
  Frame frame = {header.kind, std::string(header.bytes, '\0')};
  RETURN_IF_ERROR(ReadAll(frame.payload.data(), header.bytes));
  return frame;
}

Status Socket::Write(FrameKind kind, std::string_view payload) const {
  const FrameHeader header = {kind, payload.size()};
  RETURN_IF_ERROR(WriteAll({reinterpret_cast<const char*>(&header), sizeof header},
                           payload.empty() ? 0 : MSG_MORE));
  return WriteAll(payload, 0);
}

void Socket::StopWriting() const { shutdown(fd_.get(), SHUT_WR); }
void Socket::Interrupt() const { shutdown(fd_.get(), SHUT_RDWR); }

}  // namespace reprise::ranks
