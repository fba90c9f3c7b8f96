#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/synchronization/mutex.h"
#include "common/base/task_queue.h"
#include "reprise/v1/worker.pb.h"
#include "worker/adapters/adapter_supply.h"
#include "worker/server/worker_parts.h"

namespace reprise {

// The adapters that a worker holds in the host's memory, and the orders that have changed them. A
// request keeps its own version for as long as it runs, whatever happens here. Thread-safe.
class AdapterShelf {
 public:
  using Listener = std::function<void(const v1::AdapterReport&)>;

  // `supply` and `worker` outlive the shelf. `on_change` hears of the state that it starts in too.
  AdapterShelf(const AdapterSupply& supply, const WorkerFacts& worker, Listener on_change);

  // Null for an empty hash. FAILED_PRECONDITION if that version is not here.
  StatusOr<std::shared_ptr<const Adapter>> Find(const std::string& hash) const;

  // As Worker.OrderAdapters. It reads files, and calls `done`, on a thread of its own.
  void CarryOut(v1::OrderAdaptersRequest request,
                std::function<void(StatusOr<v1::AdapterReport>)> done);

 private:
  struct Versions {
    std::shared_ptr<const Adapter> current;
    // For requests that began with it, and are queued or on their way from another worker.
    std::shared_ptr<const Adapter> replaced;
    bool is_private = false;
  };

  Status CarryOut(v1::AdapterOrder order, bool is_private);
  void MarkPrivate(const std::string& name);
  StatusOr<std::shared_ptr<const Adapter>> Read(const v1::AdapterOrder& order) const;
  v1::AdapterReport Report() const;

  const AdapterSupply& supply_;
  const WorkerFacts& worker_;
  const Listener on_change_;
  mutable absl::Mutex mutex_;
  std::map<std::string, Versions> held_ ABSL_GUARDED_BY(mutex_);  // These two are by name.
  std::map<std::string, v1::AdapterOrder> orders_ ABSL_GUARDED_BY(mutex_);
  uint64_t changes_ ABSL_GUARDED_BY(mutex_) = 1;
  TaskQueue reader_{1};  // Last, so that it stops first.
};

}  // namespace reprise
