#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "common/base/status.h"
#include "reprise/v1/inference.pb.h"

namespace reprise {

// Carries one reply from the request path to a transport, which reads at its client's pace. Deltas
// that wait are merged, and a reply that piles up too far is ended. Thread-safe. Callbacks run with
// no lock held, on any thread, possibly within the call that takes them; they must not block.
class ReplyStream {
 public:
  using Reader = std::function<void(StatusOr<v1::GenerateResponse>)>;

  // Is told, under the stream's lock, the memory that unread scores and receipts now take. An error
  // ends the stream.
  using Charge = std::function<Status(size_t bytes)>;

  // `on_stalled` is as in Frontend::Generate. A reader that never falls behind needs no `charge`.
  ReplyStream(size_t max_unread_bytes, std::function<void()> on_stalled, Charge charge = nullptr)
      : max_unread_bytes_(max_unread_bytes),
        on_stalled_(std::move(on_stalled)),
        charge_(std::move(charge)) {}

  // The transport's side.

  // Calls `reader` exactly once, with the next message or the error that ends the stream. One read
  // at a time, and none after a `finish` or an error.
  void Read(Reader reader);
  // The client has gone. Stops the work, and answers a pending or later read with CANCELLED. A
  // transport must call it unless it has read to the end; calling it then is harmless.
  void Cancel() { Abort(Cancelled("the request was cancelled")); }

  // The request path's side.

  // Has WatchReader refuse the request if nothing has been written after `timeout`.
  void LimitQueueTime(absl::Duration timeout);
  void Write(v1::GenerateResponse message);
  // Ends the stream with `error`, after the messages that wait.
  void Fail(Status error);
  // Ends the stream with `error`, dropping what waits, and stops the work.
  void Abort(Status error);
  // Runs `stop_work` when the stream is aborted, or now if it has been.
  void OnAbort(std::function<void()> stop_work);
  // The error given to Abort, else OK.
  Status aborted() const;

  // Call now and then. Gives up on a reader that has left something unread for `timeout`. Returns
  // false once the stream needs no more watching.
  bool WatchReader(absl::Time now, absl::Duration timeout);

 private:
  struct Unread {
    v1::GenerateResponse message;
    size_t bytes = 0;    // Of `max_unread_bytes_`.
    size_t charged = 0;  // Of `charged_`.
  };

  Status SetCharged(size_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WatchQueueTime(absl::Time now) ABSL_LOCKS_EXCLUDED(mutex_);
  // Answers the pending read, if there is one and something to answer it with.
  void Deliver() ABSL_LOCKS_EXCLUDED(mutex_);

  const size_t max_unread_bytes_;
  const std::function<void()> on_stalled_;
  const Charge charge_;

  mutable absl::Mutex mutex_;
  Reader reader_ ABSL_GUARDED_BY(mutex_);
  std::deque<Unread> unread_ ABSL_GUARDED_BY(mutex_);
  size_t unread_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t charged_ ABSL_GUARDED_BY(mutex_) = 0;
  Status error_ ABSL_GUARDED_BY(mutex_);  // Follows `unread_`.
  bool aborted_ ABSL_GUARDED_BY(mutex_) = false;
  bool read_to_end_ ABSL_GUARDED_BY(mutex_) = false;
  std::optional<absl::Time> unread_since_ ABSL_GUARDED_BY(mutex_);
  absl::Duration queue_timeout_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteDuration();
  std::optional<absl::Time> watched_since_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::function<void()>> stop_work_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace reprise
