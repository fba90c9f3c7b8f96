#include "scheduler/request/reply_stream.h"

#include <utility>

#include "scheduler/tenants/retry_delay.h"

namespace reprise {
namespace {

// Protobuf's own merge would overwrite the strings.
void MergeDelta(const v1::Delta& later, v1::Delta& delta) {
  delta.mutable_token_ids()->MergeFrom(later.token_ids());
  delta.mutable_logprobs()->MergeFrom(later.logprobs());
  delta.mutable_tool_calls()->MergeFrom(later.tool_calls());
  delta.mutable_text()->append(later.text());
  delta.mutable_reasoning()->append(later.reasoning());
}

}  // namespace

void ReplyStream::Read(Reader reader) {
  {
    absl::MutexLock lock(&mutex_);
    reader_ = std::move(reader);
  }
  Deliver();
}

void ReplyStream::Write(v1::GenerateResponse message) {
  // Half of the 4 MiB at which clients refuse a message by default.
  constexpr size_t kMostMergedBytes = 2 << 20;
  // Scores and a receipt come faster than a client could be asked to read, so only the tenant's
  // memory bounds them.
  const bool is_bulk = message.has_scores() || !message.finish().receipt().empty();
  const size_t bytes = is_bulk || message.has_finish() ? 0 : message.ByteSizeLong();
  const size_t charged = is_bulk && charge_ != nullptr ? message.SpaceUsedLong() : 0;
  Status room;
  {
    absl::MutexLock lock(&mutex_);
    if (!error_.ok()) return;
    queue_timeout_ = absl::InfiniteDuration();
    room = SetCharged(charged_ + charged);
    if (!unread_.empty() && unread_bytes_ + bytes > max_unread_bytes_) {
      room = ResourceExhausted("the client left more than {} bytes of the reply unread",
                               max_unread_bytes_);
    }
    unread_bytes_ += bytes;
    if (message.has_delta() && !unread_.empty() && unread_.back().message.has_delta() &&
        unread_.back().bytes + bytes <= kMostMergedBytes) {
      MergeDelta(message.delta(), *unread_.back().message.mutable_delta());
      unread_.back().bytes += bytes;
    } else {
      unread_.push_back({.message = std::move(message), .bytes = bytes, .charged = charged});
    }
  }
  room.ok() ? Deliver() : Abort(std::move(room));
}

Status ReplyStream::SetCharged(size_t bytes) {
  const bool has_changed = std::exchange(charged_, bytes) != bytes;
  return has_changed && charge_ != nullptr ? charge_(bytes) : OkStatus();
}

void ReplyStream::Fail(Status error) {
  {
    absl::MutexLock lock(&mutex_);
    if (error_.ok()) error_ = std::move(error);
  }
  Deliver();
}

void ReplyStream::Abort(Status error) {
  std::vector<std::function<void()>> stop_work;
  {
    absl::MutexLock lock(&mutex_);
    // After a cancellation nobody will come for the error.
    if (absl::IsCancelled(error)) read_to_end_ = true;
    if (std::exchange(aborted_, true)) return;
    error_ = std::move(error);
    unread_.clear();
    SetCharged(0).IgnoreError();
    stop_work.swap(stop_work_);
  }
  for (const auto& stop : stop_work) stop();
  Deliver();
}

void ReplyStream::OnAbort(std::function<void()> stop_work) {
  if (absl::MutexLock lock(&mutex_); !aborted_) {
    stop_work_.push_back(std::move(stop_work));
    return;
  }
  stop_work();
}

Status ReplyStream::aborted() const {
  absl::MutexLock lock(&mutex_);
  return aborted_ ? error_ : OkStatus();
}

void ReplyStream::Deliver() {
  absl::ReleasableMutexLock lock(&mutex_);
  if (reader_ == nullptr || (unread_.empty() && error_.ok())) return;
  StatusOr<v1::GenerateResponse> next;
  if (unread_.empty()) {
    next = error_;
  } else {
    next = std::move(unread_.front().message);
    unread_bytes_ -= unread_.front().bytes;
    SetCharged(charged_ - unread_.front().charged).IgnoreError();
    unread_.pop_front();
  }
  if (!next.ok() || next->has_finish()) read_to_end_ = true;
  unread_since_.reset();
  const Reader reader = std::exchange(reader_, nullptr);
  lock.Release();
  reader(std::move(next));
}

void ReplyStream::LimitQueueTime(absl::Duration timeout) {
  absl::MutexLock lock(&mutex_);
  queue_timeout_ = timeout;
}

void ReplyStream::WatchQueueTime(absl::Time now) {
  absl::ReleasableMutexLock lock(&mutex_);
  if (!watched_since_) watched_since_ = now;
  if (!error_.ok() || now - *watched_since_ < queue_timeout_) return;
  // From here on Write drops the reply's start, should it come before the work has stopped.
  const Status error = error_ = RetrySoon(ResourceExhausted(
      "no worker had room for the request within {}", absl::FormatDuration(queue_timeout_)));
  lock.Release();
  Abort(error);
}

bool ReplyStream::WatchReader(absl::Time now, absl::Duration timeout) {
  WatchQueueTime(now);
  {
    absl::MutexLock lock(&mutex_);
    if (read_to_end_) return false;
    if (unread_.empty() && error_.ok()) return true;
    if (!unread_since_) unread_since_ = now;
    if (now - *unread_since_ < timeout) return true;
  }
  Abort(ResourceExhausted("the client read nothing for {}", absl::FormatDuration(timeout)));
  on_stalled_();
  return false;
}

}  // namespace reprise
