#pragma once

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "common/base/status.h"

namespace reprise {

// The first failure among threads that succeed or fail together. Whoever waits for one of the
// others looks at it every kAlarmInterval, and gives up once it is raised. Thread-safe.
class Alarm {
 public:
  // Does nothing if `failure` is OK, or if the alarm is raised already.
  void Raise(const Status& failure) {
    const absl::MutexLock lock(&mutex_);
    status_.Update(failure);
  }

  Status status() const {
    const absl::MutexLock lock(&mutex_);
    return status_;
  }

 private:
  mutable absl::Mutex mutex_;
  Status status_ ABSL_GUARDED_BY(mutex_);
};

inline constexpr absl::Duration kAlarmInterval = absl::Milliseconds(50);

}  // namespace reprise
