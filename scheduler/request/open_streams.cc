#include "scheduler/request/open_streams.h"

namespace reprise {

bool OpenStreams::Add(const std::shared_ptr<ReplyStream>& stream) {
  absl::MutexLock lock(&mutex_);
  if (is_adding_) streams_.insert(stream);
  return is_adding_;
}

void OpenStreams::StopAdding() {
  absl::MutexLock lock(&mutex_);
  is_adding_ = false;
}

bool OpenStreams::is_adding() const {
  absl::MutexLock lock(&mutex_);
  return is_adding_;
}

void OpenStreams::Sweep(absl::Time now, absl::Duration stall_timeout) {
  for (const std::shared_ptr<ReplyStream>& stream : Copy()) {
    if (stream->WatchReader(now, stall_timeout)) continue;
    absl::MutexLock lock(&mutex_);
    streams_.erase(stream);
  }
}

void OpenStreams::AbortAll(const Status& error) {
  for (const std::shared_ptr<ReplyStream>& stream : Copy()) stream->Abort(error);
}

int OpenStreams::size() const {
  absl::MutexLock lock(&mutex_);
  return static_cast<int>(streams_.size());
}

// Streams run callbacks, which must not find this lock held.
std::vector<std::shared_ptr<ReplyStream>> OpenStreams::Copy() const {
  absl::MutexLock lock(&mutex_);
  return {streams_.begin(), streams_.end()};
}

}  // namespace reprise
