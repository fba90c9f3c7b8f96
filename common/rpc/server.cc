#include "common/rpc/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <algorithm>
#include <climits>

#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"

namespace reprise {
namespace {

void ConfigureProcessOnce() {
  [[maybe_unused]] static const bool configured = [] {
    // Debian's Abseil records the order of every lock taken, gRPC's included, behind one spin lock.
    absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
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
  grpc::SslServerCredentialsOptions ssl(
      pems.authority.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                             : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  ssl.pem_root_certs = pems.authority;
  ssl.pem_key_cert_pairs.push_back({.private_key = pems.key, .cert_chain = pems.certificate});
  return grpc::SslServerCredentials(ssl);
}

void SetConnectionRules(const RpcServerOptions& options, grpc::ServerBuilder& builder) {
  builder.SetMaxReceiveMessageSize(options.max_request_bytes);
  // That limit is checked only after a message has been inflated, perhaps a thousandfold.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  // By default two servers could share a port, each taking half of the connections.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // A call is silent while it is queued or prefilled, and clients may ping all the while.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60'000);
  // INT_MAX means never.
  const int64_t age_ms = absl::ToInt64Milliseconds(options.max_connection_age);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS,
                             static_cast<int>(std::min<int64_t>(age_ms, INT_MAX)));
}

}  // namespace

StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(const RpcServerOptions& options,
                                                      const std::vector<NamedService>& services) {
  ConfigureProcessOnce();
  ASSIGN_OR_RETURN(const auto credentials, ServerCredentials(options.tls));
  const std::string address = HostPort{.host = options.host, .port = options.port}.ToString();

  std::unique_ptr<RpcServer> server(new RpcServer);
  grpc::ServerBuilder builder;
  builder.AddListeningPort(address, credentials, &server->port_);
  SetConnectionRules(options, builder);
  for (const auto& [name, service] : services) {
    builder.RegisterService(service);
    server->health_names_.push_back(name);
  }
  server->server_ = builder.BuildAndStart();
  if (server->server_ == nullptr) {
    return Unavailable("cannot listen on {}: the port is taken or the host is not this machine{}",
                       address, options.tls.enabled() ? ", or the TLS key does not fit" : "");
  }
  server->SetReady(false);
  server->server_->GetHealthCheckService()->SetServingStatus("liveness", true);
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

void RpcServer::Shutdown(absl::Duration grace) {
  server_->Shutdown(absl::ToChronoTime(absl::Now() + grace));
}

}  // namespace reprise
