#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "scheduler/api/grpc/call.h"
#include "scheduler/service/monitor.h"

namespace reprise::rpc {

// The standard service grpc.health.v1.Health. The health of "" and of each service's name says
// whether the scheduler is ready, and that of "liveness" whether it is alive. Thread-safe.
class Health {
 public:
  Health(const Monitor& monitor, std::vector<std::string> services)
      : monitor_(monitor), services_(std::move(services)) {}

  // These two take a call whose head has just come.
  void Check(const CallPointer& call) const;
  void Watch(const CallPointer& call);

  // Tells those who watch of any change.
  void Publish();

 private:
  struct Watcher {
    std::string service;
    std::optional<bool> told;
  };

  // Nothing for an unknown name.
  std::optional<bool> IsServing(const std::string& service) const;

  const Monitor& monitor_;
  const std::vector<std::string> services_;
  absl::Mutex mutex_;
  absl::flat_hash_map<CallPointer, Watcher> watchers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace reprise::rpc
