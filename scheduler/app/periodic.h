#pragma once

#include <pthread.h>

#include <functional>
#include <thread>
#include <utility>

#include "absl/synchronization/notification.h"
#include "absl/time/time.h"

namespace reprise {

// A thread that runs `work` after every `period`, until it is destroyed. Debuggers show its name.
class Periodic {
 public:
  Periodic(const char* name, absl::Duration period, std::function<void()> work)
      : thread_([this, name, period, work = std::move(work)] {
          pthread_setname_np(pthread_self(), name);
          while (!stopping_.WaitForNotificationWithTimeout(period)) work();
        }) {}
  ~Periodic() { stopping_.Notify(); }

 private:
  absl::Notification stopping_;
  std::jthread thread_;
};

}  // namespace reprise
