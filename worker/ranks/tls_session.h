// TLS 1.3 between ranks, as a filter of bytes. The caller moves them, so no lock is held while it
// waits for the network.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/synchronization/mutex.h"
#include "common/base/status.h"
#include "common/net/endpoint.h"

struct ssl_ctx_st;
struct ssl_st;

namespace reprise::ranks {

// What a rank shows and whom it trusts. Cheap to copy.
class TlsContext {
 public:
  // With an authority in `files`, a peer's certificate must be signed by it. Its name is not
  // checked, as a worker does not check a scheduler's. Errors name the file.
  static StatusOr<TlsContext> Load(const TlsFiles& files);

 private:
  friend class TlsSession;

  std::shared_ptr<ssl_ctx_st> context_;
};

// One end of one connection. Thread-safe. Every failure is UNAUTHENTICATED, and final.
class TlsSession {
 public:
  enum class Role { kClient, kServer };

  TlsSession(const TlsContext& context, Role role);

  // Takes the handshake as far as the bytes that were fed allow. True once it is complete.
  StatusOr<bool> Shake();
  // Whether the peer has shown a certificate that the authority signed. A client may show none.
  bool PeerIsCertified() const;

  void Feed(std::string_view received);
  // Fills the start of `plain` and returns the count, which is 0 if more must be fed.
  StatusOr<size_t> Decrypt(std::span<char> plain);
  // Whether Decrypt has yet to see some of what was fed.
  bool HasInput() const;

  Status Encrypt(std::string_view plain);
  // What must now be sent, in the order of the calls.
  std::string TakeOutput();

 private:
  mutable absl::Mutex mutex_;
  const std::unique_ptr<ssl_st, void (*)(ssl_st*)> ssl_ ABSL_PT_GUARDED_BY(mutex_);
};

}  // namespace reprise::ranks
