#include "common/rpc/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_context.h>

#include <algorithm>
#include <string_view>

#include "absl/time/clock.h"
#include "common/net/descriptors.h"
#include "common/net/tcp_server.h"
#include "common/rpc/channel.h"

namespace reprise {
namespace {

constexpr int kMaxConnections = 2048;
// More than the slots and the queue of a worker, so that its own limits are the ones to be met.
constexpr int kMaxCallsOfAConnection = 16384;
constexpr int kMaxMessageBytes = 32 << 20;
constexpr size_t kMaxHeldBytes = size_t{1} << 30;

void ConfigureProcessOnce() {
  [[maybe_unused]] static const bool configured = [] {
    SkipLockOrderChecks();
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    return true;
  }();
}

StatusOr<std::shared_ptr<grpc::ServerCredentials>> ServerCredentials(const TlsFiles& files) {
  if (!files.enabled()) return grpc::InsecureServerCredentials();
  ASSIGN_OR_RETURN(const TlsPems pems, TlsPems::Read(files));
  if (pems.key.empty()) {
    return InvalidArgument("to check clients against {}, a server needs a certificate of its own",
                           files.authority);
  }
  // For a listener that is not its own, gRPC would only log this.
  RETURN_IF_ERROR(net::CheckServerTls(pems));
  grpc::SslServerCredentialsOptions ssl(
      pems.authority.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                             : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  ssl.pem_root_certs = pems.authority;
  ssl.pem_key_cert_pairs.push_back({.private_key = pems.key, .cert_chain = pems.certificate});
  return grpc::SslServerCredentials(ssl);
}

void SetConnectionRules(const RpcServerOptions& options, grpc::ServerBuilder& builder) {
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  // That limit is checked only after a message has been inflated, perhaps a thousandfold.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  // And only after all of it has come. Past this quota gRPC cancels calls until it is within it.
  builder.SetResourceQuota(
      grpc::ResourceQuota().Resize(kMaxHeldBytes).SetMaxThreads(options.max_threads));
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxCallsOfAConnection);
  // A call is silent while it is queued or prefilled, and clients may ping all the while.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60'000);
}

// Sees each call begin. It makes no interceptor, which would slow every message.
class Voucher final : public grpc::experimental::ServerInterceptorFactoryInterface {
 public:
  explicit Voucher(Handover& handover) : handover_(handover) {}

  grpc::experimental::Interceptor* CreateServerInterceptor(
      grpc::experimental::ServerRpcInfo* call) override {
    if (call->method() != nullptr && std::string_view(call->method()).starts_with("/reprise.")) {
      handover_.Vouch(call->server_context()->peer());
    }
    return nullptr;
  }

 private:
  Handover& handover_;
};

}  // namespace

StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(const RpcServerOptions& options,
                                                      const std::vector<NamedService>& services) {
  ConfigureProcessOnce();
  ASSIGN_OR_RETURN(const auto credentials, ServerCredentials(options.tls));
  std::unique_ptr<RpcServer> server(new RpcServer);
  grpc::ServerBuilder builder;
  // gRPC's own listener stops for good the first time that descriptors run out.
  const std::shared_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor =
      builder.experimental().AddExternalConnectionAcceptor(
          grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, credentials);
  std::vector<std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface>> watchers;
  watchers.push_back(std::make_unique<Voucher>(server->handover_));
  builder.experimental().SetInterceptorCreators(std::move(watchers));
  SetConnectionRules(options, builder);
  for (const auto& [name, service] : services) {
    builder.RegisterService(service);
    server->health_names_.push_back(name);
  }
  server->server_ = builder.BuildAndStart();
  if (server->server_ == nullptr) return Internal("gRPC could not start a server");
  server->SetReady(false);
  server->SetAlive(true);

  // Each takes two descriptors, and a worker has many files to open besides.
  const int capacity = std::clamp(net::ShareOutDescriptors().service / 4, 4, kMaxConnections);
  auto listener = net::Listener::Start(
      {.host = options.host, .port = options.port, .any_takes_ipv6 = true},
      std::make_shared<net::ConnectionTable>(capacity),
      [acceptor, &handover = server->handover_](int socket, auto seat) {
        grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection;
        connection.fd = socket;
        if (handover.Track(socket, std::move(seat))) {
          acceptor->HandleNewConnection(&connection);
        } else {
          close(socket);
        }
      });
  const HostPort address = {.host = options.host, .port = options.port};
  RETURN_IF_ERROR(WithContext(listener.status(), "cannot listen on " + address.ToString()));
  server->listener_ = *std::move(listener);
  server->port_ = server->listener_->port();
  return server;
}

RpcServer::~RpcServer() {
  if (server_ != nullptr) Shutdown(absl::ZeroDuration());
}

void RpcServer::SetReady(bool ready) {
  for (const std::string& name : health_names_) {
    server_->GetHealthCheckService()->SetServingStatus(name, ready);
  }
}

void RpcServer::SetAlive(bool alive) {
  // Those who watch would be told each time.
  if (alive_.exchange(alive) == alive) return;
  server_->GetHealthCheckService()->SetServingStatus("liveness", alive);
}

void RpcServer::Shutdown(absl::Duration grace) {
  listener_.reset();
  server_->Shutdown(absl::ToChronoTime(absl::Now() + grace));
}

}  // namespace reprise
