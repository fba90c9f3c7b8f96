#pragma once

#include <memory>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "scheduler/request/reply_stream.h"

namespace reprise {

// The replies that clients have yet to read to the end. Thread-safe.
class OpenStreams {
 public:
  // False, and nothing is added, once StopAdding has been called.
  bool Add(const std::shared_ptr<ReplyStream>& stream);
  void StopAdding();
  bool is_adding() const;

  // Forgets the streams that have ended, and closes those that are stalled.
  void Sweep(absl::Time now, absl::Duration stall_timeout);
  void AbortAll(const Status& error);

  // Includes streams that have ended since the last sweep.
  int size() const;

 private:
  std::vector<std::shared_ptr<ReplyStream>> Copy() const;

  mutable absl::Mutex mutex_;
  absl::flat_hash_set<std::shared_ptr<ReplyStream>> streams_ ABSL_GUARDED_BY(mutex_);
  bool is_adding_ ABSL_GUARDED_BY(mutex_) = true;
};

}  // namespace reprise
