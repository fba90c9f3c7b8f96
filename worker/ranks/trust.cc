#include "worker/ranks/trust.h"

#include <unistd.h>

namespace reprise::ranks {

StatusOr<Trust> Trust::Load(const TlsFiles& tls, bool allow_unauthenticated) {
  Trust trust;
  if (tls.enabled()) {
    ASSIGN_OR_RETURN(trust.tls_, TlsContext::Load(tls));
  }
  trust.has_authority_ = !tls.authority.empty();
  trust.allow_unauthenticated_ = allow_unauthenticated;
  return trust;
}

Status Trust::SecureAsLeader(Socket& socket) const {
  if (!socket.PeerOpensWithTls()) return OkStatus();
  if (!tls_) return Unauthenticated("it speaks TLS, and the leader has no --worker-tls-cert");
  return socket.StartTls(*tls_, TlsSession::Role::kServer);
}

Status Trust::SecureAsFollower(Socket& socket) const {
  if (!tls_) return OkStatus();
  return WithContext(socket.StartTls(*tls_, TlsSession::Role::kClient),
                     "this rank has the workers' TLS, which the leader needs too");
}

Status Trust::Check(const Socket& socket) const {
  if (socket.PeerIsCertified()) return OkStatus();
  if (has_authority_) {
    return Unauthenticated(
        "it has shown no certificate: every rank needs --worker-tls-cert, --worker-tls-key and "
        "--worker-tls-ca");
  }
  if (allow_unauthenticated_) return OkStatus();
  ASSIGN_OR_RETURN(const uid_t user, socket.UserOfPeer());
  if (user == geteuid()) return OkStatus();
  return Unauthenticated("it runs as another user, {}, and such ranks need --worker-tls-ca", user);
}

}  // namespace reprise::ranks
