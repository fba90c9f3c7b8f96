#include "common/net/tcp_server.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/ssl.hpp>
#include <boost/asio/steady_timer.hpp>
#include <optional>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"

namespace reprise::net {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;
using Tcp = asio::ip::tcp;

// Asio's default executor is type-erased, which costs time both to compile and to run.
using Executor = asio::io_context::executor_type;
using TcpSocket = asio::basic_stream_socket<Tcp, Executor>;
using Timer = asio::steady_timer::rebind_executor<Executor>::other;

// A thread, its queue and its open sockets. They share in owning it, since they may outlive the
// server.
class EventLoop {
 public:
  explicit EventLoop(const std::string& name) {
    pthread_setname_np(thread_.native_handle(), name.c_str());
  }

  Executor executor() { return context_.get_executor(); }

  void Post(std::function<void()> work) {
    const absl::ReaderMutexLock lock(&mutex_);
    if (!is_stopped_) asio::post(context_, std::move(work));
  }

  // These two are for the loop's own thread.
  void Add(std::shared_ptr<Socket> socket) { sockets_.insert(std::move(socket)); }
  void Remove(const std::shared_ptr<Socket>& socket) { sockets_.erase(socket); }

  // Closes the sockets, and returns once no work is left.
  void Stop() {
    Post([this] {
      for (const std::shared_ptr<Socket>& socket : std::exchange(sockets_, {})) socket->Close();
    });
    keep_running_.reset();
    thread_.join();
    {
      const absl::MutexLock lock(&mutex_);
      is_stopped_ = true;
    }
    // Work posted just now would keep its socket, and so this loop, alive for ever.
    context_.restart();
    context_.run();
  }

 private:
  absl::Mutex mutex_;
  bool is_stopped_ ABSL_GUARDED_BY(mutex_) = false;
  asio::io_context context_{/*concurrency_hint=*/1};
  // Asio takes its own descriptors with the first timer or socket, and throws if there are none.
  Timer first_timer_{executor()};
  absl::flat_hash_set<std::shared_ptr<Socket>> sockets_;
  asio::executor_work_guard<Executor> keep_running_{executor()};
  std::thread thread_{[this] { context_.run(); }};
};

class AsioSocket final : public Socket, public std::enable_shared_from_this<AsioSocket> {
 public:
  AsioSocket(std::shared_ptr<EventLoop> loop, std::unique_ptr<ConnectionTable::Seat> seat)
      : loop_(std::move(loop)),
        seat_(std::move(seat)),
        tcp_(loop_->executor()),
        timer_(loop_->executor()) {}

  // Takes over a connection. `tls` is null for plain text. Returns false if the system refuses.
  bool Open(int fd, asio::ssl::context* tls) {
    // Asio would only use the family to open a socket.
    if (tcp_.assign(Tcp::v6(), fd, ignored_)) {
      close(fd);
      return false;
    }
    if (tls != nullptr) tls_.emplace(tcp_, *tls);
    seat_->OnEviction([loop = loop_.get(), weak = weak_from_this()] {
      loop->Post([weak] {
        if (const auto self = weak.lock()) self->Close();
      });
    });
    return true;
  }

  void Post(std::function<void()> work) override { loop_->Post(std::move(work)); }

  void Read(std::function<void(std::string_view)> done) override {
    if (tls_ && !std::exchange(has_shaken_hands_, true)) return ShakeHands(std::move(done));
    Completion completion = [self = shared_from_this(), done = std::move(done)](error_code error,
                                                                                size_t size) {
      done(std::string_view(self->buffer_.data(), error ? 0 : size));
    };
    if (tls_) return tls_->async_read_some(asio::buffer(buffer_), std::move(completion));
    tcp_.async_read_some(asio::buffer(buffer_), std::move(completion));
  }

  void Write(std::string_view bytes, std::function<void(size_t)> done) override {
    Completion completion = [self = shared_from_this(), done = std::move(done)](
                                error_code error, size_t size) { done(error ? 0 : size); };
    if (tls_) return tls_->async_write_some(asio::buffer(bytes), std::move(completion));
    tcp_.async_write_some(asio::buffer(bytes), std::move(completion));
  }

  int local_port() const override {
    error_code ignored;
    return tcp_.local_endpoint(ignored).port();
  }

  Status Claim(const std::string& owner) override {
    return seat_ != nullptr ? seat_->Claim(owner) : Cancelled("the connection has closed");
  }

  void SetIdle(bool is_idle) override {
    if (seat_ != nullptr) seat_->SetIdle(is_idle);
  }

  void After(absl::Duration delay, std::function<void()> work) override {
    // A wait that has expired can no longer be cancelled, so each checks that it is the latest.
    const uint64_t deadline = ++latest_deadline_;
    timer_.cancel();
    if (delay == absl::InfiniteDuration() || !tcp_.is_open()) return;
    timer_.expires_after(absl::ToChronoMilliseconds(delay));
    timer_.async_wait([self = shared_from_this(), deadline, work = std::move(work)](error_code) {
      if (deadline == self->latest_deadline_) work();
    });
  }

  void StopSending() override { std::ignore = tcp_.shutdown(Tcp::socket::shutdown_send, ignored_); }

  void Close() override {
    if (!tcp_.is_open()) return;
    const std::shared_ptr<Socket> self = shared_from_this();
    std::ignore = tcp_.close(ignored_);
    seat_.reset();
    After(absl::InfiniteDuration(), nullptr);
    loop_->Remove(self);
    if (on_closed_) Post(std::exchange(on_closed_, nullptr));
  }

  void OnClosed(std::function<void()> closed) override { on_closed_ = std::move(closed); }

 private:
  using Completion = std::function<void(error_code, size_t)>;

  void ShakeHands(std::function<void(std::string_view)> then_read) {
    tls_->async_handshake(asio::ssl::stream_base::server,
                          [self = shared_from_this(), done = std::move(then_read)](
                              error_code error) { error ? done({}) : self->Read(done); });
  }

  const std::shared_ptr<EventLoop> loop_;
  std::unique_ptr<ConnectionTable::Seat> seat_;  // Null once closed.
  TcpSocket tcp_;
  std::optional<asio::ssl::stream<TcpSocket&>> tls_;
  bool has_shaken_hands_ = false;
  Timer timer_;
  uint64_t latest_deadline_ = 0;
  std::function<void()> on_closed_;
  error_code ignored_;  // Of calls whose failure the next read or write will show.
  std::array<char, 16 << 10> buffer_;
};

int ChooseHttp2(SSL*, const unsigned char** chosen, unsigned char* chosen_size,
                const unsigned char* offered, unsigned offered_size, void*) {
  static constexpr unsigned char kOurs[] = {2, 'h', '2'};
  const int outcome = SSL_select_next_proto(const_cast<unsigned char**>(chosen), chosen_size, kOurs,
                                            sizeof kOurs, offered, offered_size);
  return outcome == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

StatusOr<asio::ssl::context> MakeTlsContext(const TlsPems& pems) try {
  if (pems.key.empty()) {
    return InvalidArgument(
        "to check clients' certificates, a server needs a certificate of its own");
  }
  asio::ssl::context context(asio::ssl::context::tls_server);
  SSL_CTX_set_min_proto_version(context.native_handle(), TLS1_2_VERSION);
  context.use_certificate_chain(asio::buffer(pems.certificate));
  context.use_private_key(asio::buffer(pems.key), asio::ssl::context::pem);
  if (SSL_CTX_check_private_key(context.native_handle()) != 1) {
    return InvalidArgument("the TLS key does not fit the certificate");
  }
  if (!pems.authority.empty()) {
    context.add_certificate_authority(asio::buffer(pems.authority));
    context.set_verify_mode(asio::ssl::verify_peer | asio::ssl::verify_fail_if_no_peer_cert);
    // Without a name for its sessions, OpenSSL fails every verified client that resumes one.
    constexpr unsigned char kName[] = "reprise";
    SSL_CTX_set_session_id_context(context.native_handle(), kName, sizeof(kName));
  }
  return context;
} catch (const boost::system::system_error& error) {
  return InvalidArgument("the TLS key or a certificate does not fit: {}", error.code().message());
}

}  // namespace

Status CheckServerTls(const TlsPems& tls) { return MakeTlsContext(tls).status(); }

struct TcpServer::State {
  // On the listener's thread.
  void Adopt(int fd, std::unique_ptr<ConnectionTable::Seat> seat) {
    const std::shared_ptr<EventLoop>& loop = loops[accepted++ % loops.size()];
    const auto socket = std::make_shared<AsioSocket>(loop, std::move(seat));
    loop->Post([this, &loop, socket, fd] {
      if (!socket->Open(fd, tls ? &*tls : nullptr)) return;
      loop->Add(socket);
      on_accept(socket);
    });
  }

  Acceptor on_accept;
  std::optional<asio::ssl::context> tls;
  std::vector<std::shared_ptr<EventLoop>> loops;
  size_t accepted = 0;
  std::unique_ptr<Listener> listener;
};

StatusOr<std::unique_ptr<TcpServer>> TcpServer::Start(const TcpServerOptions& options,
                                                      Acceptor on_accept) {
  std::unique_ptr<TcpServer> server(new TcpServer);
  State& state = *server->state_;
  state.on_accept = std::move(on_accept);
  if (!options.tls.certificate.empty() || !options.tls.authority.empty()) {
    ASSIGN_OR_RETURN(state.tls, MakeTlsContext(options.tls));
    if (options.offers_http2) {
      SSL_CTX_set_alpn_select_cb(state.tls->native_handle(), ChooseHttp2, nullptr);
    }
  }
  // These threads only move bytes, so a few are enough for any fleet.
  const int suitable = std::clamp(static_cast<int>(std::thread::hardware_concurrency()) / 4, 1, 4);
  state.loops.resize(options.threads > 0 ? options.threads : suitable);
  for (size_t i = 0; i < state.loops.size(); ++i) {
    state.loops[i] = std::make_shared<EventLoop>(fmt::format("{}-{}", options.name, i));
  }
  ASSIGN_OR_RETURN(state.listener, Listener::Start(options.address, options.connections,
                                                   std::bind_front(&State::Adopt, &state)));
  return server;
}

TcpServer::TcpServer() : state_(std::make_unique<State>()) {}

TcpServer::~TcpServer() {
  state_->listener.reset();
  for (const std::shared_ptr<EventLoop>& loop : state_->loops) loop->Stop();
}

int TcpServer::port() const { return state_->listener->port(); }

bool TcpServer::Responds(absl::Duration timeout) const {
  return std::ranges::all_of(state_->loops, [&](const std::shared_ptr<EventLoop>& loop) {
    const auto reached = std::make_shared<absl::Notification>();
    loop->Post([reached] { reached->Notify(); });
    return reached->WaitForNotificationWithTimeout(timeout);
  });
}

}  // namespace reprise::net
