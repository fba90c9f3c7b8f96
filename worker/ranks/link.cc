#include "worker/ranks/link.h"

#include <chrono>

#include "absl/time/clock.h"

namespace reprise::ranks {
namespace {

using Clock = std::chrono::steady_clock;

constexpr uint64_t kLargestFrame = uint64_t{1} << 34;
constexpr std::chrono::milliseconds kHeartbeatInterval(200);
// How long a farewell may take to be read. Closing the socket sooner could discard it.
constexpr absl::Duration kFarewellTimeout = absl::Milliseconds(500);
constexpr size_t kLongestFarewell = 1000;

}  // namespace

Link::Link(Socket socket, std::string peer, absl::Duration timeout, Alarm& alarm)
    : socket_(std::move(socket)), peer_(std::move(peer)), timeout_(timeout), alarm_(alarm) {
  socket_.SetTimeout(timeout);
  watcher_ = std::jthread([this] { Watch(); });
}

void Link::Send(FrameKind kind, std::string_view message) {
  const absl::MutexLock lock(&writing_);
  // Half a frame must be the last. The watcher then learns the cause, from a farewell if there is
  // one.
  if (!socket_.Write(kind, message).ok()) socket_.StopWriting();
}

StatusOr<std::string> Link::Receive(FrameKind kind, absl::Duration patience) {
  const absl::MutexLock lock(&mutex_);
  std::deque<std::string>& inbox = inboxes_.at(static_cast<size_t>(kind));
  for (absl::Duration waited;;) {
    RETURN_IF_ERROR(alarm_.status());
    if (!inbox.empty()) break;
    if (ended_) return Cancelled("the link to {} is closed", peer_);
    if (changed_.WaitWithTimeout(&mutex_, kAlarmInterval)) waited += kAlarmInterval;
    if (waited > patience) {
      alarm_.Raise(Unavailable("the ranks are stuck: {} has not answered in {}", peer_,
                               absl::FormatDuration(patience)));
    }
  }
  std::string message = std::move(inbox.front());
  inbox.pop_front();
  return message;
}

void Link::Watch() {
  bool open = true;
  absl::Duration silence;
  Clock::time_point next_heartbeat;
  while (open && !closing_ && alarm_.status().ok()) {
    if (Clock::now() >= next_heartbeat && TrySend(FrameKind::kHeartbeat, "")) {
      next_heartbeat = Clock::now() + kHeartbeatInterval;
    }
    if (socket_.AwaitReadable(kAlarmInterval)) {
      silence = absl::ZeroDuration();
      open = TakeFrame();
    } else {
      silence += kAlarmInterval;
    }
    if (silence > timeout_) {
      Fail(Unavailable("{} has been silent for {}", peer_, absl::FormatDuration(timeout_)));
    }
  }

  const std::string reason(MessageOf(alarm_.status()).substr(0, kLongestFarewell));
  for (absl::Duration waited; open && waited < kFarewellTimeout; waited += kAlarmInterval) {
    if (TrySend(FrameKind::kFarewell, reason)) break;
    absl::SleepFor(kAlarmInterval);
  }
  socket_.StopWriting();
  closing_ = true;
  socket_.SetTimeout(kFarewellTimeout);
  while (open) open = TakeFrame();

  const absl::MutexLock lock(&mutex_);
  ended_ = true;
  changed_.SignalAll();
}

bool Link::TakeFrame() {
  StatusOr<Frame> frame = socket_.Read(kLargestFrame);
  if (!frame.ok()) {
    Fail(Unavailable("{} is lost: {}", peer_, MessageOf(frame.status())));
    return false;
  }
  if (frame->kind == FrameKind::kFarewell) {
    if (!frame->payload.empty()) Fail(Unavailable("{} has stopped: {}", peer_, frame->payload));
    return false;
  }
  if (frame->kind != FrameKind::kHeartbeat) {
    const absl::MutexLock lock(&mutex_);
    inboxes_[static_cast<size_t>(frame->kind)].push_back(std::move(frame->payload));
    changed_.SignalAll();
  }
  return true;
}

bool Link::TrySend(FrameKind kind, std::string_view message) {
  if (!writing_.TryLock()) return false;
  const bool sent = socket_.IsWritable() && socket_.Write(kind, message).ok();
  writing_.Unlock();
  return sent;
}

void Link::Fail(const Status& failure) {
  if (!closing_) alarm_.Raise(failure);
}

}  // namespace reprise::ranks
