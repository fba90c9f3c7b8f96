#pragma once

#include <thread>

#include "absl/synchronization/notification.h"
#include "scheduler/fleet/fleet.h"
#include "scheduler/tenants/quotas.h"

namespace reprise {

// A thread that posts this scheduler's use of quotas on some workers, which pass it on to the other
// schedulers and keep it for those that start later.
class UsageHerald {
 public:
  // The references must outlive it.
  UsageHerald(Quotas& quotas, const Fleet& fleet)
      : quotas_(quotas), fleet_(fleet), thread_([this] { Run(); }) {}
  ~UsageHerald() { stopping_.Notify(); }

 private:
  void Run();

  Quotas& quotas_;
  const Fleet& fleet_;
  absl::Notification stopping_;
  std::jthread thread_;
};

}  // namespace reprise
