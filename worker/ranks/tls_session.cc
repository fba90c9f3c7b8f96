#include "worker/ranks/tls_session.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

namespace reprise::ranks {
namespace {

// Takes it from the calling thread's queue of errors.
std::string LastReason() {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason == nullptr ? "no reason is given" : reason;
}

// OK for a call that only lacks bytes from the peer.
Status Explain(const SSL* ssl, int result) {
  if (SSL_get_error(ssl, result) == SSL_ERROR_WANT_READ) return OkStatus();
  const long verdict = SSL_get_verify_result(ssl);
  if (verdict == X509_V_OK || SSL_get_verify_mode(ssl) == SSL_VERIFY_NONE) {
    return Unauthenticated("TLS failed: {}", LastReason());
  }
  return Unauthenticated("--worker-tls-ca does not vouch for its certificate: {}",
                         X509_verify_cert_error_string(verdict));
}

}  // namespace

StatusOr<TlsContext> TlsContext::Load(const TlsFiles& files) {
  RETURN_IF_ERROR(TlsPems::Read(files).status());  // For its messages.
  TlsContext loaded;
  loaded.context_ = {SSL_CTX_new(TLS_method()), SSL_CTX_free};
  SSL_CTX* const context = loaded.context_.get();
  REPRISE_CHECK(context != nullptr);
  SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
  // So that after the handshake every record holds data, and a socket that is readable has some.
  SSL_CTX_set_num_tickets(context, 0);

  const auto unusable = [](const std::string& path) {
    return InvalidArgument("cannot use {}: {}", path, LastReason());
  };
  ERR_clear_error();
  if (!files.certificate.empty()) {
    if (SSL_CTX_use_certificate_chain_file(context, files.certificate.c_str()) != 1) {
      return unusable(files.certificate);
    }
    if (SSL_CTX_use_PrivateKey_file(context, files.key.c_str(), SSL_FILETYPE_PEM) != 1) {
      return unusable(files.key);
    }
  }
  if (!files.authority.empty()) {
    if (SSL_CTX_load_verify_file(context, files.authority.c_str()) != 1) {
      return unusable(files.authority);
    }
    // As in gRPC, the authority need not be a root.
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  }
  return loaded;
}

TlsSession::TlsSession(const TlsContext& context, Role role)
    : ssl_(SSL_new(context.context_.get()), SSL_free) {
  REPRISE_CHECK(ssl_ != nullptr);
  SSL_set_bio(ssl_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  (role == Role::kClient ? SSL_set_connect_state : SSL_set_accept_state)(ssl_.get());
}

StatusOr<bool> TlsSession::Shake() {
  const absl::MutexLock lock(&mutex_);
  ERR_clear_error();
  const int result = SSL_do_handshake(ssl_.get());
  if (result != 1) RETURN_IF_ERROR(Explain(ssl_.get(), result));
  return result == 1;
}

bool TlsSession::PeerIsCertified() const {
  const absl::MutexLock lock(&mutex_);
  return SSL_get0_peer_certificate(ssl_.get()) != nullptr &&
         SSL_get_verify_result(ssl_.get()) == X509_V_OK;
}

void TlsSession::Feed(std::string_view received) {
  const absl::MutexLock lock(&mutex_);
  BIO_write(SSL_get_rbio(ssl_.get()), received.data(), static_cast<int>(received.size()));
}

StatusOr<size_t> TlsSession::Decrypt(std::span<char> plain) {
  const absl::MutexLock lock(&mutex_);
  ERR_clear_error();
  size_t count = 0;
  if (SSL_read_ex(ssl_.get(), plain.data(), plain.size(), &count) == 1) return count;
  RETURN_IF_ERROR(Explain(ssl_.get(), 0));
  return 0;
}

bool TlsSession::HasInput() const {
  const absl::MutexLock lock(&mutex_);
  return SSL_pending(ssl_.get()) > 0 || BIO_ctrl_pending(SSL_get_rbio(ssl_.get())) > 0;
}

Status TlsSession::Encrypt(std::string_view plain) {
  const absl::MutexLock lock(&mutex_);
  ERR_clear_error();
  size_t count = 0;
  if (SSL_write_ex(ssl_.get(), plain.data(), plain.size(), &count) == 1) return OkStatus();
  return Unauthenticated("TLS failed: {}", LastReason());
}

std::string TlsSession::TakeOutput() {
  const absl::MutexLock lock(&mutex_);
  BIO* const output = SSL_get_wbio(ssl_.get());
  std::string bytes(BIO_ctrl_pending(output), '\0');
  if (!bytes.empty()) BIO_read(output, bytes.data(), static_cast<int>(bytes.size()));
  return bytes;
}

}  // namespace reprise::ranks
