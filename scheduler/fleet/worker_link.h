#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "scheduler/fleet/fleet.h"
#include "scheduler/fleet/model_catalog.h"
#include "scheduler/fleet/worker_client.h"

namespace reprise {

// Keeps the fleet's picture of the worker at one address true. It watches the worker, starts again
// from a snapshot after a gap or a restart, and gives up on a worker that falls silent. It also
// tells the worker of the purges, deletions and adapters that it has missed. Thread-safe.
class WorkerLink {
 public:
  // Hears each scheduler's report that the worker passes on, before the worker takes requests.
  using UsageListener = std::function<void(const v1::UsageReport&)>;

  // `timeout` is the longest silence.
  WorkerLink(std::string address, std::shared_ptr<WorkerClient> client, absl::Duration timeout,
             Fleet& fleet, ModelCatalog& catalog, UsageListener on_usage);

  const std::string& address() const { return address_; }
  WorkerClient& client() const { return *client_; }

  // Call several times a second, with the time since the call before.
  void Tick(absl::Duration elapsed);

  // A retired link takes its worker out of the fleet, but watches over its requests in flight.
  void SetRetired(bool retired);
  // The worker has agreed to drain or undrain, which its own messages may not say yet.
  void NoteDrainChanges(uint64_t changes);
  // Call before the link is destroyed. Waits for the callbacks of all calls.
  void Close();

  // Whether the first attempt to reach the worker has come to an end, good or bad.
  bool settled() const;
  v1::WorkerStatus status() const;

 private:
  // Starts a watch, if there is none and none was started in this tick.
  void Dial() ABSL_LOCKS_EXCLUDED(mutex_);
  void PassOnDeletions() ABSL_LOCKS_EXCLUDED(mutex_);
  void PassOnPurges() ABSL_LOCKS_EXCLUDED(mutex_);
  void PassOnAdapterOrders() ABSL_LOCKS_EXCLUDED(mutex_);
  bool OnMessage(const v1::WatchResponse& message);
  void OnEnd(const Status& status);
  // Handles message 0. Returns whether the worker is in the fleet.
  bool Greet(const v1::WorkerDescription& description) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Lose(std::string_view reason) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::string address_;
  const std::shared_ptr<WorkerClient> client_;
  const absl::Duration timeout_;
  Fleet& fleet_;
  ModelCatalog& catalog_;
  const UsageListener on_usage_;

  mutable absl::Mutex mutex_;
  WorkerId id_ ABSL_GUARDED_BY(mutex_) = 0;  // 0 while the worker is not in the fleet.
  uint64_t boot_id_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t received_ ABSL_GUARDED_BY(mutex_) = 0;  // Messages of the present watch.
  absl::Duration silence_ ABSL_GUARDED_BY(mutex_);
  std::string error_ ABSL_GUARDED_BY(mutex_) = "connecting";
  std::vector<v1::ConversationRecord> to_delete_ ABSL_GUARDED_BY(mutex_);
  bool watching_ ABSL_GUARDED_BY(mutex_) = false;
  bool may_dial_ ABSL_GUARDED_BY(mutex_) = true;
  bool retired_ ABSL_GUARDED_BY(mutex_) = false;
  bool settled_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace reprise
