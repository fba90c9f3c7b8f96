#pragma once

#include <grpcpp/support/server_callback.h>

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "common/rpc/status.h"

namespace reprise {

// The writing side of a server stream, with a bounded queue. It never blocks and holds no thread.
// It lives until the call is over and every pointer to it has gone. Thread-safe.
template <typename Message>
class Outbox final : public grpc::ServerWriteReactor<Message> {
 public:
  // `on_abandon` is called, at most once and perhaps within Send, if the reader cancels, runs out
  // of time or leaves more than `max_unread_bytes` unread before Close. The stream is closed then.
  static std::shared_ptr<Outbox> Make(size_t max_unread_bytes,
                                      std::function<void(const Status&)> on_abandon = nullptr) {
    std::shared_ptr<Outbox> outbox(new Outbox(max_unread_bytes, std::move(on_abandon)));
    outbox->self_ = outbox;
    return outbox;
  }

  // Returns false, and does nothing, if the stream is closed.
  bool Send(Message message) {
    const size_t bytes = CostOf(message);
    bool fits = false;
    {
      const absl::MutexLock lock(&mutex_);
      if (closing_) return false;
      unread_bytes_ += bytes;
      fits = unread_bytes_ <= max_unread_bytes_;
      queue_.push_back(std::move(message));
    }
    if (fits) {
      Pump();
    } else {
      Abandon(ResourceExhausted("more than {} bytes were left unread", max_unread_bytes_));
    }
    return fits;
  }

  // Ends the call with `status`, after what is queued. Only the first status counts.
  void Close(const Status& status) {
    {
      const absl::MutexLock lock(&mutex_);
      if (!closing_) closing_ = status;
    }
    Pump();
  }

 private:
  Outbox(size_t max_unread_bytes, std::function<void(const Status&)> on_abandon)
      : max_unread_bytes_(max_unread_bytes), on_abandon_(std::move(on_abandon)) {}

  // A small message takes far more memory than its encoding.
  static size_t CostOf(const Message& message) { return 256 + message.ByteSizeLong(); }

  // Starts the next write, or the end of the call, unless one is under way.
  void Pump() {
    std::optional<Status> finish;
    {
      const absl::MutexLock lock(&mutex_);
      if (busy_ || (queue_.empty() && !closing_)) return;
      busy_ = true;
      if (queue_.empty()) {
        finish = closing_;
      } else {
        writing_ = std::move(queue_.front());
        queue_.pop_front();
        unread_bytes_ -= CostOf(writing_);
      }
    }
    if (finish) {
      this->Finish(ToGrpcStatus(*finish));
    } else {
      this->StartWrite(&writing_);
    }
  }

  void Abandon(const Status& reason) {
    bool was_open = false;
    {
      const absl::MutexLock lock(&mutex_);
      was_open = !closing_;
      if (was_open || !queue_.empty()) closing_ = reason;
      queue_.clear();
    }
    if (was_open && on_abandon_) on_abandon_(reason);
    Pump();
  }

  void OnWriteDone(bool ok) override {
    if (!ok) OnCancel();
    {
      const absl::MutexLock lock(&mutex_);
      busy_ = false;
    }
    Pump();
  }
  void OnCancel() override { Abandon(Cancelled("the call was cancelled or ran out of time")); }
  void OnDone() override { const std::shared_ptr<Outbox> last = std::move(self_); }

  const size_t max_unread_bytes_;
  const std::function<void(const Status&)> on_abandon_;
  std::shared_ptr<Outbox> self_;
  absl::Mutex mutex_;
  std::deque<Message> queue_ ABSL_GUARDED_BY(mutex_);
  size_t unread_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::optional<Status> closing_ ABSL_GUARDED_BY(mutex_);
  bool busy_ ABSL_GUARDED_BY(mutex_) = false;  // With a write, or for good with the end.
  Message writing_;                            // Belongs to whoever set busy_.
};

}  // namespace reprise
