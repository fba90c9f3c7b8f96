#pragma once

#include <cstdint>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "common/base/status.h"
#include "common/cache/tenant_share.h"
#include "scheduler/fleet/conversation_table.h"

namespace reprise {

// The latest purge of each tenant that this scheduler has ordered or heard of, and which workers
// have yet to carry it out. Workers keep the same list in their stores, so a purge outlasts every
// scheduler, and reaches a store whenever it comes back. Not thread-safe.
class PurgeLedger {
 public:
  using Purges = std::map<TenantTag, int64_t>;  // In milliseconds since 1970.

  // A purge that is still being sent to every worker is not passed on beside that.
  static constexpr absl::Duration kBroadcastTime = absl::Seconds(1);
  static constexpr absl::Duration kRetryDelay = absl::Seconds(2);

  // The worker is taken to lack every purge, until it reports them.
  void Track(WorkerId worker);
  void Untrack(WorkerId worker) { debts_.erase(worker); }

  // Notes a new purge, and returns its stamp, which is later than any of the tenant's before.
  int64_t Order(TenantTag tenant, int64_t unix_ms, absl::Time now);
  // The worker has carried out this purge. If that `is_old`, other workers that lack it were away.
  void Report(WorkerId worker, TenantTag tenant, int64_t unix_ms, bool is_old, absl::Time now);

  const Purges& latest() const { return latest_; }
  // Whether the worker was away during a purge, and must not serve before it has caught up.
  bool IsBehind(WorkerId worker) const;
  // What to pass on to the worker now. If there is any, nothing more is due until Answered.
  Purges TakeDue(WorkerId worker, absl::Time now);
  // A worker that could not remove some file has still stopped using it, so it may serve.
  void Answered(WorkerId worker, const Purges& sent, const Status& answer, absl::Time now);

 private:
  struct Debt {
    Purges missed;
    bool was_away = false;
    bool is_asked = false;
    absl::Time due_at = absl::InfinitePast();
  };

  void Learn(TenantTag tenant, int64_t unix_ms, bool is_old, absl::Time now);
  static void Settle(Debt& debt, TenantTag tenant, int64_t unix_ms);

  Purges latest_;
  absl::flat_hash_map<WorkerId, Debt> debts_;
};

}  // namespace reprise
