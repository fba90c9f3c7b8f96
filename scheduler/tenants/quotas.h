#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "common/base/status.h"
#include "scheduler/tenants/tenant.h"

namespace reprise {

// Holds each tenant to its quotas and bounds its queue, within this scheduler. Thread-safe.
//
// A reply's length is not known ahead, so against `tokens_per_minute` it runs on grants: tokens
// that are set aside for it while the quota has any left. A reply that gets no further grant pauses
// until the quota has refilled, unless it is the last of its tenant's that runs. So no reply is cut
// short, and a tenant's debt is about one reply at most.
class Quotas {
  struct Account;

 public:
  // What a reply may still come to.
  struct Remainder {
    int64_t most_tokens = 0;
    bool is_certain = false;  // Nothing but its length is likely to end it.

    // How many tokens are set aside for it at a time.
    int64_t Grant() const;
  };
  // Names a reply that is paused.
  using Ticket = std::pair<Account*, uint64_t>;

  // One open request, which starts in its tenant's queue. Must not outlive the Quotas.
  class Pass {
   public:
    ~Pass();
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;

    // The request takes `bytes` more while it waits. Fails as Admit does if there is no room.
    Status Grow(size_t bytes);
    // The request has been sent to a worker. Calling it again does nothing.
    void LeaveQueue();
    // Counts a prompt, and takes the reply's first grant. Fails as Admit does if requests that were
    // admitted along with this one have used up the quota.
    Status Begin(int64_t prompt_tokens, const Remainder& reply);
    // Begin, for a later choice. Returns whether it may start. If not it must Pause, and its prompt
    // is counted when it resumes.
    bool Follow(int64_t prompt_tokens, const Remainder& reply);
    // Counts tokens of the reply, after which `reply` remains. Returns whether it may go on.
    bool Spend(int64_t tokens, const Remainder& reply, absl::Time now);
    // For a reply that may not. Calls `resume` from Tick when it may, unless it is withdrawn.
    Ticket Pause(const Remainder& reply, std::function<void()> resume);

   private:
    friend class Quotas;
    Pass(Quotas& quotas, Account& account, size_t bytes, bool metered)
        : quotas_(quotas), account_(account), bytes_(bytes), metered_(metered) {}

    // These need the quotas' lock.
    void TakeGrant(const Remainder& reply);
    void StopRunning();

    Quotas& quotas_;
    Account& account_;
    size_t bytes_;
    const bool metered_;
    bool queued_ = true;
    bool running_ = false;
    int64_t granted_ = 0;  // And not yet spent.
    int64_t uncounted_prompt_ = 0;
  };

  // The bounds are for each tenant. A request that finds the queue empty may be of any size.
  Quotas(int max_queued, size_t max_queued_bytes)
      : max_queued_(max_queued), max_queued_bytes_(max_queued_bytes) {}

  // RESOURCE_EXHAUSTED, with a retry delay, names the limit that a request of `bytes` would pass.
  // A later choice is not refused for want of tokens, since the call has paid for its first.
  StatusOr<std::unique_ptr<Pass>> Admit(const Tenant& tenant, size_t bytes, absl::Time now,
                                        const Siblings& siblings = {});
  // Returns whether the reply was still paused.
  bool Withdraw(const Ticket& ticket);
  // Resumes paused replies, the earliest first. Call it several times a second.
  void Tick(absl::Time now);

 private:
  struct Paused {
    Pass* pass;
    Remainder reply;
    std::function<void()> resume;
  };
  struct Account {
    Tenant tenant;  // As at its latest request.
    int open = 0;
    int queued = 0;
    size_t queued_bytes = 0;
    double tokens_spent = 0;  // Leaks away at the tenant's rate. A minute's worth fills it.
    absl::Time leaked_at = absl::InfinitePast();
    int64_t tokens_granted = 0;
    int running = 0;  // Replies that have begun and are not paused.
    std::map<uint64_t, Paused> paused;

    void Leak(absl::Time now);
    bool HasTokens() const;
    // Replies that are paused come before new ones.
    bool HasTokensForNewReply() const;
  };

  static Status CheckRate(const Account& account);
  Status Check(const Account& account, size_t bytes, const Siblings& siblings) const;

  const int max_queued_;
  const size_t max_queued_bytes_;
  absl::Mutex mutex_;
  std::map<std::string, Account> accounts_ ABSL_GUARDED_BY(mutex_);
  std::set<Account*> pausing_ ABSL_GUARDED_BY(mutex_);
  uint64_t pauses_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace reprise
