#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "common/net/tcp_server.h"
#include "scheduler/api/grpc/call.h"

struct nghttp2_session;

namespace reprise::rpc {

struct SessionOptions {
  // A call whose client sends nothing of a message, or takes nothing of an answer, for this long is
  // cut off. So is a connection that stays silent from the start.
  absl::Duration stall_timeout;
  // After about this long the client is asked to connect again. Its calls go on.
  absl::Duration max_age;
  // A call's headers have come, and none of its messages.
  std::function<void(const CallPointer&, const CallHead&)> on_call;
};

// The gRPC calls of one connection, over nghttp2. Threads are as for net::Socket.
//
// gRPC's own server cannot be used with callers who are not trusted: it receives the whole of a
// message, of up to 4 GiB, before it looks at its size, and does not say how much it holds for
// whom.
class Session : public std::enable_shared_from_this<Session> {
 public:
  // `options` outlive the socket. `on_done` runs once, when all has been sent that ever will be.
  Session(std::shared_ptr<net::Socket> socket, const SessionOptions& options,
          std::function<void(Session&)> on_done);
  ~Session();

  void Start();
  void Post(std::function<void()> work) { socket_->Post(std::move(work)); }
  // Takes no more calls, ends those without an owner, and is done when the rest are.
  void Stop();

 private:
  friend class Call;
  struct Callbacks;

  enum class Phase : uint8_t {
    kOpen,
    kWarned,    // The client has been told to go, and calls that cross that are still taken.
    kRefusing,  // It has heard, and has been told which call was the last.
    // Closing with input unread would reset the connection, and the client might lose an answer.
    kDiscardingInput,
    kClosed,
  };

  // For Call.
  void NoteOwned() { ++owned_calls_; }
  Status AdmitKeyless(const Call& call);
  bool HasRoomForKeylessOutput() const;
  void Send(Call& call);
  void Reset(Call& call);

  // For nghttp2.
  void OnHead(int32_t id);
  CallPointer Find(int32_t id) const;
  void EndCall(int32_t id);
  void OnPingAnswered(const uint8_t* payload);

  bool EndsWithNextWrite(const Call& call) const;
  void Read();
  void OnRead(std::string_view bytes);
  void FlushSoon();
  void Flush();
  void Tick();
  void RefuseCalls();
  void Leave(Phase phase);

  const std::shared_ptr<net::Socket> socket_;
  const SessionOptions& options_;
  std::function<void(Session&)> on_done_;
  nghttp2_session* http2_ = nullptr;
  Phase phase_ = Phase::kOpen;

  CallHead head_;  // Of the call whose headers are arriving: they never overlap.
  size_t head_bytes_ = 0;
  size_t metadata_credit_ = 0;  // How much more the input so far may decode to.
  absl::flat_hash_map<int32_t, CallPointer> calls_;
  std::vector<const Call*> keyless_calls_;
  int owned_calls_ = 0;

  bool is_reading_ = false;
  bool is_writing_ = false;
  bool will_flush_ = false;
  std::string output_;  // Stays in place while the socket sends from it.

  // Time is counted in ticks: if this process is paused, its clients are not to blame.
  bool has_settings_ = false;
  absl::Duration age_;
  absl::Duration max_age_;
  absl::Duration silence_;
};

}  // namespace reprise::rpc
