// Blocking stream sockets that carry frames. Every failure is a Status, and none is a signal.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/time/time.h"
#include "common/base/status.h"
#include "common/base/unique_fd.h"
#include "common/net/endpoint.h"
#include "worker/ranks/tls_session.h"

namespace reprise::ranks {

enum class FrameKind : uint64_t {
  kControl,    // Commands and their answers.
  kTransfer,   // Blocks, for ranks that have no other way to move them.
  kPages,      // Copies of KV pages, for the leader's lower tiers.
  kHeartbeat,  // Empty, but in a greeting.
  kFarewell,   // The last frame: why the sender leaves, or nothing if all is well.
};

struct Frame {
  FrameKind kind = FrameKind::kControl;
  std::string payload;
};

// One thread may read while another writes.
class Socket {
 public:
  static StatusOr<std::pair<Socket, Socket>> Pair();
  static StatusOr<Socket> Listen(const HostPort& address);
  static StatusOr<Socket> Dial(const HostPort& address);  // One attempt.

  // For a listener that is readable.
  StatusOr<Socket> Accept() const;

  // Waits for the peer's first byte, and leaves it unread.
  bool PeerOpensWithTls() const;
  // Shakes hands, before any frame. From then on frames are encrypted.
  Status StartTls(const TlsContext& context, TlsSession::Role role);
  bool PeerIsCertified() const { return tls_ != nullptr && tls_->PeerIsCertified(); }
  StatusOr<uid_t> UserOfPeer() const;  // As UserOfLocalPeer.

  // A read or a write fails if no byte moves for this long.
  void SetTimeout(absl::Duration timeout) const;

  bool AwaitReadable(absl::Duration timeout) const;
  bool IsWritable() const;

  // The payload may have up to `most_bytes`.
  StatusOr<Frame> Read(uint64_t most_bytes) const;
  Status Write(FrameKind kind, std::string_view payload) const;

  // The peer reads to the end and then finds no more. Calls that are blocked in Write fail.
  void StopWriting() const;
  // Makes every call fail, those that are blocked too. Any thread may call it.
  void Interrupt() const;

 private:
  explicit Socket(UniqueFd fd);

  Status FeedTls() const;
  Status ReadAll(char* data, size_t size) const;
  Status WriteAll(std::string_view bytes, int flags) const;

  UniqueFd fd_;
  std::unique_ptr<TlsSession> tls_;  // Null for plain text.
};

}  // namespace reprise::ranks
