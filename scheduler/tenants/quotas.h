#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "common/base/status.h"
#include "reprise/v1/worker.pb.h"
#include "scheduler/tenants/meter.h"
#include "scheduler/tenants/tenant.h"

namespace reprise {

// Holds each tenant to its quotas and bounds its queue. Thread-safe.
//
// A reply's length is not known ahead, so against `tokens_per_minute` it runs on grants: tokens
// that are set aside for it while the quota has any left. A reply that gets no further grant pauses
// until the quota has refilled, unless it is the last of its tenant's that runs. So no reply is cut
// short, and a tenant's debt is about one reply at most.
//
// Schedulers share a tenant's quotas by reports, which UsageHerald sends. None waits for another,
// so each may admit what the others have just admitted, and the excess is a debt.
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
  // A tenant's requests on this scheduler.
  struct Load {
    std::string tenant;
    double weight = 1;
    int open = 0;
    int queued = 0;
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
  // `scheduler` tells this one's reports from all others'.
  Quotas(int max_queued, size_t max_queued_bytes, uint64_t scheduler = 0)
      : max_queued_(max_queued), max_queued_bytes_(max_queued_bytes), scheduler_(scheduler) {}

  // Runs `admit` at once, unless nothing but requests on other schedulers would make Admit fail.
  // Their end may be on its way here, as when a client follows one reply with the next request. It
  // then runs from Tick, as soon as there is room or after a quarter of a second.
  void WhenCurrent(const Tenant& tenant, absl::Time now, const Siblings& siblings,
                   std::function<void()> admit);

  // RESOURCE_EXHAUSTED, with a retry delay, names the limit that a request of `bytes` would pass.
  // A later choice is not refused for want of tokens, since the call has paid for its first.
  StatusOr<std::unique_ptr<Pass>> Admit(const Tenant& tenant, size_t bytes, absl::Time now,
                                        const Siblings& siblings = {});
  // Returns whether the reply was still paused.
  bool Withdraw(const Ticket& ticket);
  // Resumes paused replies, the earliest first. Call it several times a second.
  void Tick(absl::Time now);

  // OpenAI's x-ratelimit-* headers, for those rates that the tenant has.
  std::vector<std::pair<std::string, std::string>> RateHeaders(const Tenant& tenant,
                                                               absl::Time now);
  // For each tenant that has made a request here.
  std::vector<Load> Loads();

  // Waits until a request with a quota has begun, left the queue or ended since the last report.
  void AwaitNews(absl::Duration timeout);
  // Empty if the last one says it all, and is under a second old or had no accounts.
  std::optional<v1::UsageReport> TakeReport(absl::Time now);
  // Reports may come several times, out of order, or from this scheduler.
  void Hear(const v1::UsageReport& report, absl::Time now);

 private:
  struct Paused {
    Pass* pass;
    Remainder reply;
    std::function<void()> resume;
  };
  // What requests hold for as long as they last.
  struct Held {
    int open = 0;
    int queued = 0;
    int64_t tokens_granted = 0;
  };
  struct Deferred {
    Siblings siblings;
    absl::Time until;
    std::function<void()> admit;
  };
  struct Account {
    Tenant tenant;  // As at its latest request. It has no name if there has been none here.
    Held here;
    Held elsewhere;  // The sum over `peers_`.
    size_t queued_bytes = 0;
    Meter requests;
    Meter tokens;
    int running = 0;  // Replies that have begun and are not paused.
    std::map<uint64_t, Paused> paused;
    std::vector<Deferred> deferred;

    void Leak(absl::Time now);
    // These take the tokens that other schedulers have granted.
    bool HasTokens(int64_t granted_elsewhere) const;
    // Replies that are paused come before new ones.
    bool HasTokensForNewReply(int64_t granted_elsewhere) const;
    bool HasQuota() const;
  };
  // Another scheduler.
  struct Peer {
    uint64_t sequence = 0;
    absl::Time reported_at;
    std::vector<std::pair<Account*, Held>> held;

    // Counts `held` in the accounts' `elsewhere`, in place of what it held before.
    void Hold(std::vector<std::pair<Account*, Held>> now_held);
  };

  Account& AccountOf(const Tenant& tenant, absl::Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void NoteNews(const Account& account) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  static Status CheckRate(const Account& account, int64_t granted_elsewhere);
  // `elsewhere` stands in for the account's own.
  Status Check(const Account& account, const Held& elsewhere, const Siblings& siblings) const;
  bool IsInDoubt(const Account& account, const Siblings& siblings) const;
  void ForgetSilentPeers(absl::Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const int max_queued_;
  const size_t max_queued_bytes_;
  const uint64_t scheduler_;
  absl::Mutex mutex_;
  std::map<std::string, Account> accounts_ ABSL_GUARDED_BY(mutex_);
  std::set<Account*> waiting_ ABSL_GUARDED_BY(mutex_);  // With something paused or deferred.
  uint64_t pauses_ ABSL_GUARDED_BY(mutex_) = 0;

  std::map<uint64_t, Peer> peers_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> to_report_ ABSL_GUARDED_BY(mutex_);  // Tenants that may not be idle.
  bool has_news_ ABSL_GUARDED_BY(mutex_) = false;
  uint64_t reports_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Time reported_at_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace reprise
