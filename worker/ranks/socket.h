// Blocking stream sockets that carry frames. Every failure is a Status, and none is a signal.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/time/time.h"
#include "common/base/status.h"
#include "common/base/unique_fd.h"
#include "common/rpc/endpoint.h"

namespace reprise::ranks {

enum class FrameKind : uint64_t {
  kControl,    // Commands and their answers.
  kTransfer,   // Blocks, for ranks that have no other way to move them.
  kPages,      // Copies of KV pages, for the leader's lower tiers.
  kHeartbeat,  // Empty.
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

  // A read or a write fails if no byte moves for this long.
  void SetTimeout(absl::Duration timeout) const;

  bool AwaitReadable(absl::Duration timeout) const;
  bool IsWritable() const;

  // The payload may have up to `most_bytes`.
  StatusOr<Frame> Read(uint64_t most_bytes) const;
  Status Write(FrameKind kind, std::string_view payload) const;

  // The peer reads to the end and then finds no more. Calls that are blocked in Write fail.
  void StopWriting() const;

 private:
  explicit Socket(UniqueFd fd);

  UniqueFd fd_;
};

}  // namespace reprise::ranks
