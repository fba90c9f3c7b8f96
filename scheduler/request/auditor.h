#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "common/base/token.h"
#include "reprise/v1/worker.pb.h"
#include "scheduler/fleet/fleet.h"
#include "scheduler/request/fault_ledger.h"
#include "scheduler/request/metrics.h"

namespace reprise {

// Has a share of finished replies checked again. It drains a worker that is shown to have computed
// a wrong one, and recalls the KV that may be wrong. docs/reference/receipts.md states what counts
// as proof. Thread-safe.
class Auditor {
 public:
  struct Pick {
    TokenId id = 0;
    uint64_t logits_hash = 0;

    friend bool operator==(const Pick&, const Pick&) = default;
  };
  // What one worker was sent, and all that it picked.
  struct Reply {
    std::shared_ptr<const RemoteWorker> worker;
    v1::WorkerGenerateRequest sent;
    absl::Time sent_at;
    int64_t recall_unix_ms = 0;  // The worker's, at that time.
    std::vector<Pick> picks;
    bool foreign_kv = false;  // As in Picked, of any of them.
  };

  // The references must outlive it, and it must outlive its calls to workers.
  Auditor(double rate, Fleet& fleet, Metrics& metrics)
      : rate_(rate), fleet_(fleet), metrics_(metrics) {}

  // Decides by chance whether a reply is to be audited.
  bool Draw() const;
  // Skips it if too many audits are under way.
  void Audit(Reply reply);

 private:
  class Case;

  // Whether `worker` can be drained with others left to serve. If so, it is taken to be.
  bool CanSpare(const RemoteWorker& worker);

  const double rate_;
  Fleet& fleet_;
  Metrics& metrics_;
  std::atomic<int> open_cases_ = 0;
  absl::Mutex mutex_;
  absl::Time last_spared_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  FaultLedger faults_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace reprise
