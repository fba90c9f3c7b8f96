#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "common/base/status.h"
#include "scheduler/tenants/tenant.h"

namespace reprise {

// Holds each tenant to its quotas and bounds its queue, within this scheduler. Thread-safe.
class Quotas {
  struct Account;

 public:
  // One open request, which starts in its tenant's queue. Must not outlive the Quotas.
  class Pass {
   public:
    ~Pass();
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;

    // The request has been sent to a worker. Calling it again does nothing.
    void LeaveQueue();
    // Counts a prompt against `tokens_per_minute`. Fails as Admit does if requests that were
    // admitted along with this one have used up the quota.
    Status SpendOnPrompt(int64_t tokens);
    // A reply is never cut short: later requests repay any debt.
    void Spend(int64_t tokens);

   private:
    friend class Quotas;
    Pass(Quotas& quotas, Account& account, size_t bytes, Tenant tenant)
        : quotas_(quotas), account_(account), bytes_(bytes), tenant_(std::move(tenant)) {}

    Quotas& quotas_;
    Account& account_;
    const size_t bytes_;
    const Tenant tenant_;
    bool queued_ = true;
  };

  // The bounds are for each tenant. A request that finds the queue empty may be of any size.
  Quotas(int max_queued, size_t max_queued_bytes)
      : max_queued_(max_queued), max_queued_bytes_(max_queued_bytes) {}

  // RESOURCE_EXHAUSTED, with a retry delay, names the limit that a request of `bytes` would pass.
  StatusOr<std::unique_ptr<Pass>> Admit(const Tenant& tenant, size_t bytes, absl::Time now);

 private:
  struct Account {
    int open = 0;
    int queued = 0;
    size_t queued_bytes = 0;
    double tokens_spent = 0;  // Leaks away at the tenant's rate. A minute's worth fills it.
    absl::Time leaked_at = absl::InfinitePast();
  };

  static Status CheckRate(const Tenant& tenant, const Account& account);
  Status Check(const Tenant& tenant, const Account& account, size_t bytes) const;

  const int max_queued_;
  const size_t max_queued_bytes_;
  absl::Mutex mutex_;
  std::map<std::string, Account> accounts_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace reprise
