#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "common/base/status.h"
#include "reprise/v1/admin.pb.h"
#include "reprise/v1/inference.pb.h"
#include "scheduler/fleet/adapter_ledger.h"
#include "scheduler/fleet/context_limits.h"
#include "scheduler/fleet/conversation_table.h"
#include "scheduler/fleet/pool.h"
#include "scheduler/fleet/purge_ledger.h"

namespace reprise {

// All that a scheduler knows of its workers, and the requests that wait for them. It is soft state,
// built from what workers report, and it touches no socket. Thread-safe. Callbacks run with no lock
// held, within whichever call made them due.
class Fleet {
 public:
  // The facts of a request that choose its model and fingerprint.
  struct Selector {
    std::string_view model;  // These three may be empty.
    std::string_view fingerprint;
    std::string_view conversation_id;
    std::string_view tenant;
    // Hashes something that a conversation's turns have in common. Called only where needed.
    std::function<uint64_t()> affinity;
    // The tenant's `models` and `adapters`. Any other is treated as if it did not exist.
    const Tenant* limited_by = nullptr;
  };

  // A slot on a worker, to be given back with Release.
  struct Lease {
    std::shared_ptr<const RemoteWorker> worker;
    std::shared_ptr<const RemoteWorker> source;  // Null unless the assignment has one.
    std::shared_ptr<Pool> pool;
    SlotQueue::Assignment assignment;
  };

  struct LeaseRequest {
    std::shared_ptr<const Tenant> tenant;
    int64_t priority = 0;
    std::shared_ptr<const PromptKeys> prompt;
    int max_tokens = 0;
    std::string conversation_id;
    std::string routing_hint;
    std::vector<WorkerId> avoid;
    WorkerNeeds needs;  // Less its owner and its adapter.
    // Called once, unless the request is withdrawn: with nothing if no worker can serve it.
    std::function<void(std::optional<Lease>)> on_lease;
  };

  struct Ticket {
    std::weak_ptr<Pool> pool;
    SlotQueue::Ticket position;
  };

  Fleet(RoutingPolicy policy, size_t max_conversations, std::function<absl::Time()> clock)
      : policy_(policy), clock_(std::move(clock)), conversations_(max_conversations) {}

  // For whoever watches the workers.

  // Takes the address of every worker that should be there, whether it is or not.
  void NoteListed(const std::set<std::string>& addresses);
  // The worker takes requests once its snapshot has been applied.
  WorkerId Join(std::string address, const v1::WorkerDescription& description,
                std::shared_ptr<WorkerClient> client, std::shared_ptr<const ServedModel> model);
  // A message 0 replaces all that was known of the worker's cache. Returns the records in it that
  // were deleted while the worker was away, which it must be told to delete.
  std::vector<v1::ConversationRecord> Apply(WorkerId id, const v1::WatchResponse& message);
  // As in PurgeLedger.
  PurgeLedger::Purges TakeDuePurges(WorkerId id);
  void NotePurgesAnswered(WorkerId id, const PurgeLedger::Purges& sent, const Status& answer);
  void NoteDrainChanges(WorkerId id, uint64_t changes);
  // As in AdapterLedger.
  std::optional<v1::OrderAdaptersRequest> TakeDueAdapterOrders(WorkerId id);
  void NoteAdapterOrdersAnswered(WorkerId id, bool succeeded);
  // Takes a report that may be newer than the worker's messages. The worker may have left.
  void NoteAdapters(WorkerId id, const v1::AdapterReport& report);
  void Leave(WorkerId id);
  // Call several times a second. Returns the tenants that workers have purged since the last call,
  // on any scheduler's order.
  TenantSet Tick();

  // For requests.

  // NOT_FOUND for an unknown model, FAILED_PRECONDITION for an unknown fingerprint, UNAVAILABLE if
  // no worker takes requests.
  StatusOr<Target> Select(const Selector& selector) const;
  Ticket Submit(const Target& target, LeaseRequest request);
  // Returns whether the request was still waiting.
  bool Withdraw(const Ticket& ticket);
  void Prefilled(Lease& lease);
  void Release(Lease lease, int64_t computed_tokens);

  // Conversations.

  void Record(WorkerId id, const v1::ConversationRecord& record);
  std::optional<v1::GetConversationResponse> FindConversation(const std::string& tenant,
                                                              const std::string& id) const;
  void ForgetConversation(const std::string& tenant, const std::string& id);
  // Returns the stamp to send with a purge of the tenant. Workers that miss it will be given it.
  int64_t OrderPurge(const std::string& tenant, absl::Time time_of_day);
  void ForgetTenant(const std::string& tenant);
  PurgeLedger::Purges LatestPurges() const;
  // Has every worker drop all its chunks, unless that has been ordered after `since`. Returns
  // whether this call ordered it. Both are times of day.
  bool OrderRecall(absl::Time since, absl::Time now);

  // Adapters.

  struct AdapterErrand {
    v1::AdapterOrder order;
    // Those that take orders, of the order's model if it is one to load. At least one.
    std::vector<std::shared_ptr<const RemoteWorker>> workers;
  };
  // Gives a new order its stamp and, if it has none, its model. An error if it cannot be obeyed.
  StatusOr<AdapterErrand> PrepareAdapterOrder(v1::AdapterOrder order, absl::Time time_of_day) const;
  // As in AdapterLedger.
  void SetListedAdapters(const AdapterNames& names);
  void KeepAdaptersPrivate(const AdapterNames& names);
  AdapterNames PrivateAdapters() const;

  // Reports.

  std::vector<Target> Targets() const;  // Those with workers that take requests, adapters too.
  // The workers that pass on schedulers' reports of usage. There are few, and schedulers with the
  // same workers choose the same.
  std::vector<std::shared_ptr<const RemoteWorker>> UsageBoards() const;
  // The workers that take requests and must give the same answers as `worker`, which may be one.
  std::vector<std::shared_ptr<const RemoteWorker>> PeersOf(const RemoteWorker& worker) const;
  int AvailableWorkers() const;
  int Queued() const;
  // Empty if the worker has left, has yet to send all of its snapshot, or must be purged first.
  std::optional<v1::WorkerStatus> StatusOf(WorkerId id) const;

 private:
  class Transaction;
  struct Seat {
    std::shared_ptr<Pool> pool;
    int number = 0;
    bool in_snapshot = false;

    const Pool::Member& member() const { return pool->members().at(number); }
  };

  bool MayUseAdapter(const Selector& selector) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // `names` are those that the caller could have asked for.
  Status NotServed(const Selector& selector, const std::set<std::string_view>& names) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  StatusOr<std::vector<Target>> Candidates(const Selector& selector) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Appends the versions of an adapter that new requests may have. One that has been replaced is
  // only for those that are `pinned` to a fingerprint.
  void AddAdapterTargets(const Pool& pool, std::string_view name, bool pinned,
                         std::vector<Target>& targets) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ApplyAdapters(WorkerId id, const v1::AdapterReport& report)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The worker's number in `pool`, if it is there.
  std::optional<int> NumberIn(const Pool& pool, WorkerId id) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::optional<int> HomeOf(const LeaseRequest& request, const Pool& pool) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // `fingerprint` is as in ConversationTable::Record.
  void PutRecord(WorkerId id, const v1::ConversationRecord& record,
                 const std::optional<std::string>& fingerprint = std::nullopt)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // False if the record was deleted while its worker was away.
  bool ApplyEvent(WorkerId id, const v1::CacheEvent& event) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void HoldBackIfBehind(WorkerId id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void UpdateContextLimits() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const RoutingPolicy policy_;
  const std::function<absl::Time()> clock_;

  mutable absl::Mutex mutex_;
  // By name and fingerprint. A pool goes with its last worker.
  std::map<std::pair<std::string, std::string>, std::shared_ptr<Pool>> pools_
      ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<WorkerId, Seat> seats_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> models_ever_served_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> aliases_ever_served_ ABSL_GUARDED_BY(mutex_);
  ConversationTable conversations_ ABSL_GUARDED_BY(mutex_);
  ContextLimits context_limits_ ABSL_GUARDED_BY(mutex_);
  PurgeLedger purges_ ABSL_GUARDED_BY(mutex_);
  AdapterLedger adapters_ ABSL_GUARDED_BY(mutex_);
  TenantSet just_purged_ ABSL_GUARDED_BY(mutex_);
  WorkerId last_id_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<std::function<void()>> due_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace reprise
