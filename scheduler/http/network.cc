#include "scheduler/http/network.h"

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

#include "absl/synchronization/mutex.h"
#include "common/base/log.h"

namespace reprise::http {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;
using Tcp = asio::ip::tcp;

// Asio's default executor is type-erased, which costs time both to compile and to run.
using Executor = asio::io_context::executor_type;
using TcpSocket = asio::basic_stream_socket<Tcp, Executor>;
using Timer = asio::steady_timer::rebind_executor<Executor>::other;

// A thread and its queue. Sockets share in owning it, since they may outlive the listener.
class EventLoop {
 public:
  Executor executor() { return context_.get_executor(); }

  void Post(std::function<void()> work) {
    const absl::ReaderMutexLock lock(&mutex_);
    if (!is_stopped_) asio::post(context_, std::move(work));
  }

  // Returns once no work is left.
  void Stop() {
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
  asio::executor_work_guard<Executor> keep_running_{executor()};
  std::thread thread_{[this] { context_.run(); }};
};

class AsioSocket final : public Socket, public std::enable_shared_from_this<AsioSocket> {
 public:
  // `tls` is null for plain text.
  AsioSocket(std::shared_ptr<EventLoop> loop, TcpSocket tcp, asio::ssl::context* tls)
      : loop_(std::move(loop)), tcp_(std::move(tcp)), timer_(loop_->executor()) {
    if (tls != nullptr) tls_.emplace(tcp_, *tls);
    std::ignore = tcp_.set_option(Tcp::no_delay(true), ignored_);
    std::ignore = tcp_.set_option(asio::socket_base::keep_alive(true), ignored_);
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

  void CloseAfter(absl::Duration delay) override {
    // A wait that has expired can no longer be cancelled, so each checks that it is the latest.
    const uint64_t deadline = ++latest_deadline_;
    timer_.cancel();
    if (delay == absl::InfiniteDuration() || !tcp_.is_open()) return;
    timer_.expires_after(absl::ToChronoMilliseconds(delay));
    timer_.async_wait([self = shared_from_this(), deadline](error_code) {
      if (deadline == self->latest_deadline_) self->Close();
    });
  }

  void StopSending() override { std::ignore = tcp_.shutdown(Tcp::socket::shutdown_send, ignored_); }

  void Close() override {
    std::ignore = tcp_.close(ignored_);
    CloseAfter(absl::InfiniteDuration());
  }

 private:
  using Completion = std::function<void(error_code, size_t)>;

  void ShakeHands(std::function<void(std::string_view)> then_read) {
    tls_->async_handshake(asio::ssl::stream_base::server,
                          [self = shared_from_this(), done = std::move(then_read)](
                              error_code error) { error ? done({}) : self->Read(done); });
  }

  const std::shared_ptr<EventLoop> loop_;
  TcpSocket tcp_;
  std::optional<asio::ssl::stream<TcpSocket&>> tls_;
  bool has_shaken_hands_ = false;
  Timer timer_;
  uint64_t latest_deadline_ = 0;
  error_code ignored_;  // Of calls whose failure the next read or write will show.
  std::array<char, 16 << 10> buffer_;
};

// Throws boost::system::system_error.
asio::ssl::context MakeTlsContext(const TlsPems& pems) {
  asio::ssl::context context(asio::ssl::context::tls_server);
  SSL_CTX_set_min_proto_version(context.native_handle(), TLS1_2_VERSION);
  context.use_certificate_chain(asio::buffer(pems.certificate));
  context.use_private_key(asio::buffer(pems.key), asio::ssl::context::pem);
  if (!pems.authority.empty()) {
    context.add_certificate_authority(asio::buffer(pems.authority));
    context.set_verify_mode(asio::ssl::verify_peer | asio::ssl::verify_fail_if_no_peer_cert);
    // Without a name for its sessions, OpenSSL fails every verified client that resumes one.
    constexpr unsigned char kName[] = "reprise";
    SSL_CTX_set_session_id_context(context.native_handle(), kName, sizeof(kName));
  }
  return context;
}

}  // namespace

class Listener::State {
 public:
  explicit State(Acceptor on_accept)
      : on_accept_(std::move(on_accept)),
        loops_(MakeLoops()),
        acceptor_(loops_[0]->executor()),
        pause_(loops_[0]->executor()) {}

  ~State() {
    loops_[0]->Post([this] {
      error_code ignored;
      std::ignore = acceptor_.close(ignored);
    });
    // The first loop hands sockets to the others, so it stops first.
    for (const std::shared_ptr<EventLoop>& loop : loops_) loop->Stop();
  }

  // Throws boost::system::system_error.
  void Listen(const HostPort& address, const TlsPems& pems) {
    if (!pems.certificate.empty()) tls_ = MakeTlsContext(pems);
    asio::ip::basic_resolver<Tcp, Executor> resolver(loops_[0]->executor());
    const Tcp::endpoint endpoint =
        *resolver.resolve(address.host, std::to_string(address.port), Tcp::resolver::passive)
             .begin();
    acceptor_.open(endpoint.protocol());
    acceptor_.set_option(asio::socket_base::reuse_address(true));
    acceptor_.bind(endpoint);
    acceptor_.listen();
    port_ = acceptor_.local_endpoint().port();
    loops_[0]->Post([this] { Accept(); });
  }

  int port() const { return port_; }

 private:
  // These threads only move bytes, so a few are enough for any fleet.
  static std::vector<std::shared_ptr<EventLoop>> MakeLoops() {
    std::vector<std::shared_ptr<EventLoop>> loops(
        std::clamp(std::thread::hardware_concurrency() / 4, 1U, 4U));
    for (std::shared_ptr<EventLoop>& loop : loops) loop = std::make_shared<EventLoop>();
    return loops;
  }

  void Accept() {
    if (!acceptor_.is_open()) return;
    const std::shared_ptr<EventLoop>& loop = loops_[accepted_++ % loops_.size()];
    acceptor_.async_accept(loop->executor(), [this, loop](error_code error, TcpSocket tcp) {
      if (error) return PauseAfter(error);
      auto socket = std::make_shared<AsioSocket>(loop, std::move(tcp), tls_ ? &*tls_ : nullptr);
      loop->Post([this, socket] { on_accept_(socket); });
      Accept();
    });
  }

  // The usual cause is a lack of file descriptors, which trying again at once would not cure.
  void PauseAfter(error_code error) {
    if (!acceptor_.is_open()) return;
    LogWarning("cannot accept an HTTP connection", {{"error", error.message()}});
    pause_.expires_after(std::chrono::milliseconds(250));
    pause_.async_wait([this](error_code) { Accept(); });
  }

  const Acceptor on_accept_;
  const std::vector<std::shared_ptr<EventLoop>> loops_;
  std::optional<asio::ssl::context> tls_;
  asio::basic_socket_acceptor<Tcp, Executor> acceptor_;
  Timer pause_;
  size_t accepted_ = 0;
  int port_ = 0;
};

StatusOr<std::unique_ptr<Listener>> Listener::Start(const HostPort& address, const TlsPems& tls,
                                                    Acceptor on_accept) {
  auto state = std::make_unique<State>(std::move(on_accept));
  try {
    state->Listen(address, tls);
  } catch (const boost::system::system_error& error) {
    return Unavailable("cannot serve HTTP on {}: {}", address.ToString(), error.code().message());
  }
  return std::unique_ptr<Listener>(new Listener(std::move(state)));
}

Listener::Listener(std::unique_ptr<State> state) : state_(std::move(state)) {}
Listener::~Listener() = default;

int Listener::port() const { return state_->port(); }

}  // namespace reprise::http
