#include "scheduler/fleet/fleet.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "common/base/fault.h"
#include "common/cache/adapted_fingerprint.h"
#include "common/cache/recall.h"
#include "scheduler/fleet/served_model.h"

namespace reprise {
namespace {

const v1::ConversationRecord& RecordIn(const v1::CacheEvent& event) {
  return event.has_inherited() ? event.inherited().record() : event.recorded();
}

Fleet::Lease LeaseOf(const std::shared_ptr<Pool>& pool, SlotQueue::Assignment assignment,
                     const PurgeLedger& purges) {
  const auto& members = pool->members();
  // A worker without a purge log hears of no recall, so it would hand the recalled chunks back.
  if (assignment.source && purges.latest().contains(kRecallTag) &&
      !members.at(assignment.source->worker).worker->Has(v1::CAPABILITY_PURGE_LOG)) {
    assignment.source.reset();
  }
  return {.worker = members.at(assignment.placement.worker).worker,
          .source = assignment.source ? members.at(assignment.source->worker).worker : nullptr,
          .pool = pool,
          .assignment = std::move(assignment)};
}

}  // namespace

// Holds the fleet's lock, and then runs the callbacks that fell due under it.
class ABSL_SCOPED_LOCKABLE Fleet::Transaction {
 public:
  explicit Transaction(Fleet& fleet) ABSL_EXCLUSIVE_LOCK_FUNCTION(fleet.mutex_) : fleet_(fleet) {
    fleet_.mutex_.Lock();
  }
  ~Transaction() ABSL_UNLOCK_FUNCTION() {
    const std::vector<std::function<void()>> due = std::exchange(fleet_.due_, {});
    fleet_.mutex_.Unlock();
    for (const auto& callback : due) callback();
  }
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;

 private:
  Fleet& fleet_;
};

void Fleet::NoteListed(const std::set<std::string>& addresses) {
  absl::MutexLock lock(&mutex_);
  context_limits_.List(addresses, clock_());
  UpdateContextLimits();
}

WorkerId Fleet::Join(std::string address, const v1::WorkerDescription& description,
                     std::shared_ptr<WorkerClient> client,
                     std::shared_ptr<const ServedModel> model) {
  const auto worker = std::make_shared<RemoteWorker>();
  worker->address = std::move(address);
  worker->description = description;
  worker->client = std::move(client);

  absl::MutexLock lock(&mutex_);
  worker->id = ++last_id_;
  std::shared_ptr<Pool>& pool = pools_[{description.model(), description.fingerprint()}];
  if (pool == nullptr) pool = std::make_shared<Pool>(description, std::move(model), policy_);
  seats_[worker->id] = {.pool = pool, .number = pool->Add(worker)};
  models_ever_served_.insert(description.model());
  aliases_ever_served_.insert(description.aliases().begin(), description.aliases().end());
  // A model's own name means that model, also while it has no worker.
  for (const auto& [key, each] : pools_) each->ReserveNames(models_ever_served_);
  context_limits_.Join(worker->address, pool->id(), description.max_context());
  UpdateContextLimits();
  return worker->id;
}

void Fleet::UpdateContextLimits() {
  for (const auto& [key, pool] : pools_) {
    pool->SetContextLimit(context_limits_.Of(pool->id(), pool->target().model->max_context));
  }
}

std::vector<v1::ConversationRecord> Fleet::Apply(WorkerId id, const v1::WatchResponse& message) {
  const Transaction transaction(*this);
  Seat& seat = seats_.at(id);
  if (message.sequence() == 0) {
    seat.pool->queue().router().index().DropAll(seat.number);
    seat.in_snapshot = true;
    conversations_.Orphan(id);
    if (seat.member().worker->Has(v1::CAPABILITY_PURGE_LOG)) purges_.Track(id);
  }
  std::vector<v1::ConversationRecord> deleted;
  for (const v1::CacheEvent& event : message.events()) {
    if (!ApplyEvent(id, event)) deleted.push_back(RecordIn(event));
  }
  if (seat.in_snapshot && !message.snapshot_continues()) {
    seat.in_snapshot = false;
    for (const auto& [worker, other] : seats_) HoldBackIfBehind(worker);
  }
  if (message.has_adapters()) ApplyAdapters(id, message.adapters());
  seat.pool->Apply(seat.number, message);
  // A report makes no room on a full worker, and looking for some is not free.
  if (!seat.pool->queue().router().IsFull()) seat.pool->queue().Dispatch(clock_());
  return deleted;
}

bool Fleet::ApplyEvent(WorkerId id, const v1::CacheEvent& event) {
  if (event.has_purged()) {
    const TenantTag tenant{event.purged().tenant_tag()};
    const bool is_old = seats_.at(id).in_snapshot;
    purges_.Report(id, tenant, event.purged().unix_ms(), is_old, clock_());
    if (tenant == kRecallTag)
      seats_.at(id).member().worker->recall_unix_ms = event.purged().unix_ms();
    if (!is_old) just_purged_.insert(tenant);
    HoldBackIfBehind(id);
  } else if (event.has_recorded() || event.has_inherited()) {
    const v1::ConversationRecord& record = RecordIn(event);
    const auto* const known = conversations_.Find(record.tenant(), record.conversation_id());
    if (known != nullptr && known->deleted && seats_.at(id).in_snapshot &&
        record.updated_unix_ms() <= known->updated_unix_ms) {
      return false;
    }
    PutRecord(
        id, record,
        event.has_inherited() ? std::optional(event.inherited().fingerprint()) : std::nullopt);
  } else if (event.has_forgotten()) {
    const v1::ConversationRecord& gone = event.forgotten();
    const auto* const record = conversations_.Find(gone.tenant(), gone.conversation_id());
    if (record != nullptr && record->worker == id) {
      conversations_.Erase(gone.tenant(), gone.conversation_id());
    }
  }
  return true;
}

// A snapshot may have yet to name the purges that its worker seems to lack.
void Fleet::HoldBackIfBehind(WorkerId id) {
  const Seat& seat = seats_.at(id);
  if (!seat.in_snapshot) seat.pool->SetBehind(seat.number, purges_.IsBehind(id));
}

PurgeLedger::Purges Fleet::TakeDuePurges(WorkerId id) {
  absl::MutexLock lock(&mutex_);
  return seats_.at(id).in_snapshot ? PurgeLedger::Purges() : purges_.TakeDue(id, clock_());
}

void Fleet::NotePurgesAnswered(WorkerId id, const PurgeLedger::Purges& sent, const Status& answer) {
  absl::MutexLock lock(&mutex_);
  purges_.Answered(id, sent, answer, clock_());
  if (seats_.contains(id)) HoldBackIfBehind(id);
}

void Fleet::NoteDrainChanges(WorkerId id, uint64_t changes) {
  const Transaction transaction(*this);
  const Seat& seat = seats_.at(id);
  seat.pool->NoteDrainChanges(seat.number, changes);
  seat.pool->queue().Dispatch(clock_());
}

std::optional<v1::OrderAdaptersRequest> Fleet::TakeDueAdapterOrders(WorkerId id) {
  absl::MutexLock lock(&mutex_);
  return adapters_.TakeDue(id, clock_());
}

void Fleet::NoteAdapterOrdersAnswered(WorkerId id, bool succeeded) {
  absl::MutexLock lock(&mutex_);
  adapters_.Answered(id, succeeded, clock_());
}

void Fleet::NoteAdapters(WorkerId id, const v1::AdapterReport& report) {
  absl::MutexLock lock(&mutex_);
  if (seats_.contains(id)) ApplyAdapters(id, report);
}

void Fleet::ApplyAdapters(WorkerId id, const v1::AdapterReport& report) {
  const Seat& seat = seats_.at(id);
  if (seat.pool->NoteAdapters(seat.number, report)) adapters_.Report(id, report);
}

void Fleet::Leave(WorkerId id) {
  const Transaction transaction(*this);
  const auto [pool, number, in_snapshot] = seats_.extract(id).mapped();
  conversations_.Orphan(id);
  purges_.Untrack(id);
  adapters_.Untrack(id);
  pool->Remove(number);
  pool->queue().Dispatch(clock_());
  if (pool->members().empty()) pools_.erase({pool->target().name, pool->target().fingerprint});
}

TenantSet Fleet::Tick() {
  const Transaction transaction(*this);
  const absl::Time now = clock_();
  if (context_limits_.Expire(now)) UpdateContextLimits();
  for (const auto& [key, pool] : pools_) {
    pool->queue().router().Advance(now);
    pool->queue().Dispatch(now);
  }
  if (!just_purged_.empty()) conversations_.EraseOrphans(just_purged_);
  return std::exchange(just_purged_, {});
}

bool Fleet::MayUseAdapter(const Selector& selector) const {
  return selector.limited_by == nullptr ||
         selector.limited_by->MayUseAdapter(selector.model, adapters_.IsPrivate(selector.model));
}

Status Fleet::NotServed(const Selector& selector, const std::set<std::string_view>& names) const {
  if (selector.limited_by != nullptr && selector.limited_by->adapters.empty() &&
      selector.limited_by->models == std::vector<std::string>()) {
    return PermissionDenied("tenant \"{}\" may use no model", selector.limited_by->name);
  }
  if (selector.model.empty()) return Unavailable("no worker can serve a model of this tenant's");
  const bool may_know =
      selector.limited_by == nullptr || selector.limited_by->Lists(selector.model);
  const std::string name(selector.model);
  const bool is_own_adapter = adapters_.IsLoaded(name) && MayUseAdapter(selector);
  if (is_own_adapter ||
      (may_know && (models_ever_served_.contains(name) || aliases_ever_served_.contains(name)))) {
    return Unavailable("no worker can serve the model \"{}\"", selector.model);
  }
  return NotFound("model \"{}\" is not served{}; there is {}{}", selector.model,
                  may_know ? "" : " to this tenant", fmt::join(names, ", "),
                  names.empty() ? "none" : "");
}

void Fleet::AddAdapterTargets(const Pool& pool, std::string_view name, bool pinned,
                              std::vector<Target>& targets) const {
  const auto found = pool.adapters().find(name);
  if (found == pool.adapters().end() || !adapters_.IsLoaded(name)) return;
  // A worker that has yet to obey the latest order still offers what that order replaced.
  const v1::AdapterOrder* const order = adapters_.LatestOrder(name);
  if (order != nullptr && order->model() != pool.target().name) return;
  for (const auto& [hash, version] : found->second) {
    if (pinned || (order != nullptr ? order->hash() == hash : version.is_current)) {
      targets.push_back(pool.TargetOf(found->first, hash));
      targets.back().is_private = adapters_.IsPrivate(name);
    }
  }
}

StatusOr<std::vector<Target>> Fleet::Candidates(const Selector& selector) const {
  std::set<std::string_view> names;
  std::vector<Target> candidates;
  const Tenant* const tenant = selector.limited_by;
  bool is_any_up = false;
  for (const auto& [key, pool] : pools_) {
    const Target& target = pool->target();
    is_any_up |= target.workers > 0;
    if (MayUseAdapter(selector)) {
      AddAdapterTargets(*pool, selector.model, !selector.fingerprint.empty(), candidates);
    }
    if (target.workers == 0 || (tenant != nullptr && !target.IsOpenTo(*tenant))) continue;
    names.insert(target.name);
    if (selector.model.empty() || selector.model == target.name ||
        target.aliases.contains(selector.model)) {
      candidates.push_back(target);
    }
  }
  if (!is_any_up) return Unavailable("no worker can serve");
  if (candidates.empty()) return NotServed(selector, names);
  if (!selector.fingerprint.empty()) {
    std::erase_if(candidates,
                  [&](const Target& target) { return target.fingerprint != selector.fingerprint; });
    if (candidates.empty()) {
      return FailedPrecondition("no worker has the fingerprint \"{}\"", selector.fingerprint);
    }
  }
  if (candidates.front().base_name != candidates.back().base_name) {
    return BadField("model", "is {}, and several are served: {}",
                    selector.model.empty() ? "unset" : "an alias of more than one",
                    fmt::join(names, ", "));
  }
  return candidates;
}

StatusOr<Target> Fleet::Select(const Selector& selector) const {
  absl::MutexLock lock(&mutex_);
  ASSIGN_OR_RETURN(std::vector<Target> candidates, Candidates(selector));
  if (candidates.size() == 1) return std::move(candidates.front());

  if (const auto* record = conversations_.Find(selector.tenant, selector.conversation_id)) {
    const auto is_elsewhere = [&](const Target& target) {
      return StableHash(target.base_name, target.base_fingerprint) != record->pool;
    };
    if (!std::ranges::all_of(candidates, is_elsewhere)) std::erase_if(candidates, is_elsewhere);
  }
  if (candidates.size() == 1) return std::move(candidates.front());
  const uint64_t affinity = selector.affinity();
  return std::ranges::max(candidates, {}, [&](const Target& target) {
    return RendezvousScore(affinity, StableHash(target.name, target.fingerprint), target.slots);
  });
}

Fleet::Ticket Fleet::Submit(const Target& target, LeaseRequest request) {
  const Transaction transaction(*this);
  const auto found = pools_.find({target.base_name, target.base_fingerprint});
  if (found == pools_.end()) {
    due_.emplace_back([on_lease = std::move(request.on_lease)] { on_lease(std::nullopt); });
    return {};
  }
  const std::shared_ptr<Pool>& pool = found->second;
  if (!target.adapter.empty()) request.needs.adapter = StableHash(target.adapter);
  const std::optional<int> home = HomeOf(request, *pool);
  std::vector<int> avoid;
  for (const WorkerId id : request.avoid) {
    if (const std::optional<int> number = NumberIn(*pool, id)) avoid.push_back(*number);
  }
  // The queue calls this under the lock.
  auto receiver = [this, weak_pool = std::weak_ptr(pool), on_lease = std::move(request.on_lease)](
                      std::optional<SlotQueue::Assignment> assignment) {
    mutex_.AssertHeld();
    std::optional<Lease> lease;
    if (assignment) lease = LeaseOf(weak_pool.lock(), *std::move(assignment), purges_);
    due_.emplace_back(
        [on_lease, lease = std::move(lease)]() mutable { on_lease(std::move(lease)); });
  };
  Ticket ticket = {.pool = pool,
                   .position = pool->queue().Enqueue({.tenant = std::move(request.tenant),
                                                      .priority = request.priority,
                                                      .prompt = std::move(request.prompt),
                                                      .max_tokens = request.max_tokens,
                                                      .home = home,
                                                      .avoid = std::move(avoid),
                                                      .needs = request.needs,
                                                      .receiver = std::move(receiver)})};
  pool->queue().Dispatch(clock_());
  return ticket;
}

bool Fleet::Withdraw(const Ticket& ticket) {
  absl::MutexLock lock(&mutex_);
  const std::shared_ptr<Pool> pool = ticket.pool.lock();
  return pool != nullptr && pool->queue().Withdraw(ticket.position);
}

void Fleet::Prefilled(Lease& lease) {
  absl::MutexLock lock(&mutex_);
  lease.pool->queue().router().Prefilled(lease.assignment.placement);
}

void Fleet::Release(Lease lease, int64_t computed_tokens) {
  const Transaction transaction(*this);
  const absl::Time now = clock_();
  lease.pool->queue().Release(std::move(lease.assignment), computed_tokens, now);
  lease.pool->queue().Dispatch(now);
}

std::optional<int> Fleet::NumberIn(const Pool& pool, WorkerId id) const {
  const auto seat = seats_.find(id);
  if (seat == seats_.end() || seat->second.pool.get() != &pool) return std::nullopt;
  return seat->second.number;
}

std::optional<int> Fleet::HomeOf(const LeaseRequest& request, const Pool& pool) const {
  if (const auto* record = conversations_.Find(request.tenant->name, request.conversation_id)) {
    if (const std::optional<int> number = NumberIn(pool, record->worker)) return number;
  }
  if (request.routing_hint.empty()) return std::nullopt;
  return pool.Preferred(StableHash(request.tenant->name, request.routing_hint));
}

void Fleet::Record(WorkerId id, const v1::ConversationRecord& record) {
  absl::MutexLock lock(&mutex_);
  if (seats_.contains(id)) PutRecord(id, record);
}

void Fleet::PutRecord(WorkerId id, const v1::ConversationRecord& record,
                      const std::optional<std::string>& fingerprint) {
  if (record.conversation_id().empty()) return;
  const Pool& own = *seats_.at(id).pool;
  uint64_t pool = fingerprint ? StableHash(own.target().name, *fingerprint) : own.id();
  if (fingerprint && fingerprint->empty()) {
    const auto* const known = conversations_.Find(record.tenant(), record.conversation_id());
    if (known != nullptr) pool = known->pool;
  }
  conversations_.Put(record.tenant(), record.conversation_id(),
                     {.worker = id,
                      .pool = pool,
                      .tokens = record.tokens(),
                      .canonical_end = record.canonical_end(),
                      .updated_unix_ms = record.updated_unix_ms(),
                      .fingerprint = fingerprint,
                      .adapter = record.adapter(),
                      .adapter_name = record.adapter_name()});
}

std::optional<v1::GetConversationResponse> Fleet::FindConversation(const std::string& tenant,
                                                                   const std::string& id) const {
  absl::MutexLock lock(&mutex_);
  const auto* const record = conversations_.Find(tenant, id);
  if (record == nullptr || record->worker == 0) return std::nullopt;
  const Pool::Member& member = seats_.at(record->worker).member();
  if (member.behind) return std::nullopt;
  const RemoteWorker& worker = *member.worker;
  v1::GetConversationResponse found;
  found.set_conversation_id(id);
  found.set_model(record->adapter.empty() ? worker.description.model() : record->adapter_name);
  const std::string base = record->fingerprint.value_or(worker.description.fingerprint());
  if (!base.empty()) found.set_fingerprint(AdaptedFingerprint(base, record->adapter));
  found.set_worker(worker.address);
  found.set_tokens(record->tokens);
  found.set_canonical_end(record->canonical_end);
  found.set_updated_unix_ms(record->updated_unix_ms);
  return found;
}

void Fleet::ForgetConversation(const std::string& tenant, const std::string& id) {
  absl::MutexLock lock(&mutex_);
  conversations_.MarkDeleted(tenant, id);
}

int64_t Fleet::OrderPurge(const std::string& tenant, absl::Time time_of_day) {
  absl::MutexLock lock(&mutex_);
  return purges_.Order(TagOf(tenant), absl::ToUnixMillis(time_of_day), clock_());
}

void Fleet::ForgetTenant(const std::string& tenant) {
  absl::MutexLock lock(&mutex_);
  conversations_.EraseTenant(tenant);
}

PurgeLedger::Purges Fleet::LatestPurges() const {
  absl::MutexLock lock(&mutex_);
  return purges_.latest();
}

bool Fleet::OrderRecall(absl::Time since, absl::Time now) {
  absl::MutexLock lock(&mutex_);
  const auto latest = purges_.latest().find(kRecallTag);
  if (latest != purges_.latest().end() && absl::FromUnixMillis(latest->second) > since)
    return false;
  // Nobody broadcasts it, so it is due at once.
  purges_.Order(kRecallTag, absl::ToUnixMillis(now), clock_() - PurgeLedger::kBroadcastTime);
  return true;
}

void Fleet::SetListedAdapters(const AdapterNames& names) {
  absl::MutexLock lock(&mutex_);
  adapters_.SetListed(names);
}

void Fleet::KeepAdaptersPrivate(const AdapterNames& names) {
  absl::MutexLock lock(&mutex_);
  adapters_.KeepPrivate(names);
}

AdapterNames Fleet::PrivateAdapters() const {
  absl::MutexLock lock(&mutex_);
  return adapters_.private_names();
}

StatusOr<Fleet::AdapterErrand> Fleet::PrepareAdapterOrder(v1::AdapterOrder order,
                                                          absl::Time time_of_day) const {
  absl::MutexLock lock(&mutex_);
  std::vector<std::shared_ptr<const RemoteWorker>> workers;
  std::set<std::string> models;
  for (const auto& [id, seat] : seats_) {
    const Pool::Member& member = seat.member();
    const std::string& model = member.worker->description.model();
    if (!member.adapters.takes_orders() || !(order.model().empty() || order.model() == model)) {
      continue;
    }
    workers.push_back(member.worker);
    models.insert(model);
  }
  if (workers.empty()) {
    return FailedPrecondition("no worker{} has an --adapter-root",
                              order.model().empty() ? "" : " of that model");
  }
  const std::string& name = order.name();
  if (order.path().empty()) {
    if (!adapters_.IsLoaded(name)) return NotFound("there is no adapter \"{}\"", name);
  } else if (models_ever_served_.contains(name) || aliases_ever_served_.contains(name)) {
    return BadField("name", "is \"{}\", which is a model's", name);
  } else if (models.size() > 1) {
    return BadField("model", "is unset, and several take adapters: {}", fmt::join(models, ", "));
  } else {
    order.set_model(*models.begin());
  }
  order.set_unix_ns(adapters_.Stamp(name, time_of_day));
  std::ranges::sort(workers, {}, &RemoteWorker::address);
  return AdapterErrand{std::move(order), std::move(workers)};
}

std::vector<Target> Fleet::Targets() const {
  absl::MutexLock lock(&mutex_);
  std::vector<Target> targets;
  for (const auto& [key, pool] : pools_) {
    if (pool->target().workers > 0) targets.push_back(pool->target());
    for (const auto& [name, versions] : pool->adapters()) {
      AddAdapterTargets(*pool, name, /*pinned=*/false, targets);
    }
  }
  return targets;
}

std::vector<std::shared_ptr<const RemoteWorker>> Fleet::UsageBoards() const {
  constexpr size_t kBoards = 3;
  std::vector<std::shared_ptr<const RemoteWorker>> boards;
  absl::MutexLock lock(&mutex_);
  for (const auto& [id, seat] : seats_) {
    const std::shared_ptr<RemoteWorker>& worker = seat.member().worker;
    if (worker->Has(v1::CAPABILITY_USAGE_BOARD)) boards.push_back(worker);
  }
  std::ranges::sort(boards, {}, [](const auto& worker) { return worker->description.boot_id(); });
  boards.resize(std::min(boards.size(), kBoards));
  return boards;
}

std::vector<std::shared_ptr<const RemoteWorker>> Fleet::PeersOf(const RemoteWorker& worker) const {
  std::vector<std::shared_ptr<const RemoteWorker>> peers;
  absl::MutexLock lock(&mutex_);
  const auto pool = pools_.find({worker.description.model(), worker.description.fingerprint()});
  if (pool == pools_.end()) return peers;
  for (const auto& [number, member] : pool->second->members()) {
    if (member.IsAvailable()) peers.push_back(member.worker);
  }
  return peers;
}

int Fleet::AvailableWorkers() const {
  absl::MutexLock lock(&mutex_);
  int workers = 0;
  for (const auto& [key, pool] : pools_) workers += pool->target().workers;
  return workers;
}

int Fleet::Queued() const {
  absl::MutexLock lock(&mutex_);
  int queued = 0;
  for (const auto& [key, pool] : pools_) queued += pool->queue().queued();
  return queued;
}

std::optional<v1::WorkerStatus> Fleet::StatusOf(WorkerId id) const {
  absl::MutexLock lock(&mutex_);
  const auto seat = seats_.find(id);
  if (seat == seats_.end() || !seat->second.member().IsKnown()) return std::nullopt;
  v1::WorkerStatus status = seat->second.pool->StatusOf(seat->second.number);
  status.set_conversations(conversations_.CountOn(id));
  return status;
}

}  // namespace reprise
