// Who may be a rank. The leader and its followers judge each other by the same rule.
#pragma once

#include <optional>

#include "common/net/endpoint.h"
#include "worker/ranks/socket.h"

namespace reprise::ranks {

// Cheap to copy, and thread-safe.
class Trust {
 public:
  // `tls` is the workers' TLS, and may be empty.
  static StatusOr<Trust> Load(const TlsFiles& tls, bool allow_unauthenticated);

  // These start TLS where it is set. The leader does so only if the follower asks, and leaves it to
  // Check whether one that does not may stay.
  Status SecureAsLeader(Socket& socket) const;
  Status SecureAsFollower(Socket& socket) const;

  // Call it once the peer has spoken, and before believing it. With an authority, the peer needs a
  // certificate. Without one, it must be a process of this user on this machine, unless
  // `allow_unauthenticated`. A stranger is UNAUTHENTICATED or, if gone, UNAVAILABLE.
  Status Check(const Socket& socket) const;

 private:
  Trust() = default;

  std::optional<TlsContext> tls_;
  bool has_authority_ = false;
  bool allow_unauthenticated_ = false;
};

}  // namespace reprise::ranks
