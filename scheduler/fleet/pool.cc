#include "scheduler/fleet/pool.h"

#include <algorithm>
#include <cmath>

#include "common/base/sha256.h"
#include "common/cache/adapted_fingerprint.h"
#include "scheduler/fleet/capabilities.h"

namespace reprise {
namespace {

WorkerShape ShapeOf(const RemoteWorker& worker) {
  const v1::WorkerDescription& description = worker.description;
  WorkerShape shape = {
      .slots = description.slots(),
      .capacity_tokens = description.kv_capacity_tokens() + description.lower_tier_tokens(),
      .max_context = description.max_context(),
      .capabilities = CapabilitiesOf(description)};
  if (description.prefix_cache()) {
    shape.grid = {.chunk_tokens = description.chunk_tokens(),
                  .keep_min = description.keep_min(),
                  .windows = {description.window_tables(), description.window()},
                  .states = {description.state_tables()}};
  }
  return shape;
}

void ApplyChunks(const v1::Chunks& chunks, bool stored, int worker, PrefixIndex& index) {
  if (chunks.tier() < v1::TIER_DEVICE || chunks.tier() > v1::TIER_DISK) return;
  const auto tier = static_cast<IndexedTier>(chunks.tier());
  const std::string& keys = chunks.keys();
  for (size_t at = 0; at + sizeof(ChunkKey) <= keys.size(); at += sizeof(ChunkKey)) {
    if (stored) {
      index.Store(worker, tier, ToIndexKey(&keys[at]));
    } else {
      index.Drop(worker, tier, ToIndexKey(&keys[at]));
    }
  }
}

}  // namespace

Pool::Pool(const v1::WorkerDescription& description, std::shared_ptr<const ServedModel> model,
           RoutingPolicy policy)
    : id_(StableHash(description.model(), description.fingerprint())),
      target_{.name = description.model(),
              .fingerprint = description.fingerprint(),
              .base_name = description.model(),
              .base_fingerprint = description.fingerprint(),
              .model = std::move(model)},
      queue_(policy) {}

Target Pool::TargetOf(const std::string& adapter, const std::string& hash) const {
  const AdapterVersion& version = adapters_.at(adapter).at(hash);
  Target target = target_;
  target.name = adapter;
  target.fingerprint = AdaptedFingerprint(target_.fingerprint, hash);
  target.adapter = hash;
  target.workers = version.workers;
  target.slots = version.slots;
  target.aliases.clear();
  return target;
}

int Pool::Add(std::shared_ptr<RemoteWorker> worker) {
  const int number = queue_.router().AddWorker(ShapeOf(*worker));
  members_[number].address_hash = StableHash(worker->address);
  members_[number].worker = std::move(worker);
  return number;
}

void Pool::Remove(int number) {
  queue_.router().RemoveWorker(number);
  members_.erase(number);
  UpdateAvailability();
}

void Pool::Apply(int number, const v1::WatchResponse& message) {
  Router& router = queue_.router();
  for (const v1::CacheEvent& event : message.events()) {
    if (event.has_stored()) ApplyChunks(event.stored(), true, number, router.index());
    if (event.has_dropped()) ApplyChunks(event.dropped(), false, number, router.index());
  }
  Member& member = members_.at(number);
  member.load = message.load();
  router.Report(number, {.requests = member.load.running() + member.load.waiting(),
                         .backlog_tokens = member.load.backlog_tokens()});

  const bool was_available = member.IsAvailable();
  if (!message.snapshot_continues()) member.synchronised = true;
  // A worker of release 0.1.0 does not count, and cannot be undrained.
  NoteDrainChanges(number, std::max<uint64_t>(member.load.drain_changes(), member.load.draining()));
  if (member.IsAvailable() != was_available) UpdateAvailability();
}

void Pool::NoteDrainChanges(int number, uint64_t changes) {
  Member& member = members_.at(number);
  if (changes <= member.drain_changes) return;
  member.drain_changes = changes;
  member.worker->draining = changes % 2 == 1;
  UpdateAvailability();
}

bool Pool::NoteAdapters(int number, const v1::AdapterReport& report) {
  Member& member = members_.at(number);
  if (report.changes() <= member.adapters.changes()) return false;
  member.adapters = report;
  std::vector<uint64_t> keys;
  for (const v1::AdapterReport::Held& held : report.held()) {
    keys.push_back(StableHash(held.hash()));
    if (!held.replaced_hash().empty()) keys.push_back(StableHash(held.replaced_hash()));
  }
  queue_.router().SetAdapters(number, keys);
  UpdateAvailability();
  return true;
}

void Pool::SetBehind(int number, bool behind) {
  if (std::exchange(members_.at(number).behind, behind) != behind) UpdateAvailability();
}

void Pool::ReserveNames(const std::set<std::string>& names) {
  if (std::exchange(reserved_names_, names) != names) UpdateAvailability();
}

v1::WorkerStatus Pool::StatusOf(int number) const {
  const Member& member = members_.at(number);
  const v1::WorkerDescription& description = member.worker->description;
  const Router& router = queue_.router();
  v1::WorkerStatus status;
  status.set_address(member.worker->address);
  status.set_state(member.worker->draining ? v1::WORKER_STATE_DRAINING : v1::WORKER_STATE_READY);
  status.set_model(description.model());
  status.set_fingerprint(description.fingerprint());
  status.set_device(description.device());
  status.set_slots(description.slots());
  status.set_running(member.load.running());
  status.set_waiting(member.load.waiting());
  status.set_kv_capacity_tokens(description.kv_capacity_tokens());
  status.set_kv_active_tokens(member.load.kv_active_tokens());
  status.set_kv_cached_tokens(router.index().Stored(number) * description.chunk_tokens() /
                              (1 + description.window_tables()));
  status.set_in_flight(router.in_flight(number));
  return status;
}

std::optional<int> Pool::Preferred(uint64_t hint) const {
  std::optional<int> preferred;
  double best_score = 0;
  for (const auto& [number, member] : members_) {
    if (!member.IsAvailable()) continue;
    const double score =
        RendezvousScore(hint, member.address_hash, member.worker->description.slots());
    if (score > best_score) std::tie(preferred, best_score) = std::pair(number, score);
  }
  return preferred;
}

void Pool::CountAdapters(const Member& member) {
  for (const v1::AdapterReport::Held& held : member.adapters.held()) {
    if (reserved_names_.contains(held.name())) continue;
    for (const std::string& hash : {held.hash(), held.replaced_hash()}) {
      if (hash.empty()) continue;
      AdapterVersion& version = adapters_[held.name()][hash];
      ++version.workers;
      version.slots += member.worker->description.slots();
      version.is_current |= hash == held.hash();
    }
  }
}

void Pool::UpdateAvailability() {
  adapters_.clear();
  target_.workers = target_.slots = 0;
  target_.chunk_sizes.clear();
  target_.aliases.clear();
  for (const auto& [number, member] : members_) {
    queue_.router().SetAvailable(number, member.IsAvailable());
    if (!member.IsAvailable()) continue;
    const v1::WorkerDescription& description = member.worker->description;
    CountAdapters(member);
    ++target_.workers;
    target_.slots += description.slots();
    for (const std::string& alias : description.aliases()) {
      if (!reserved_names_.contains(alias)) target_.aliases.insert(alias);
    }
    if (description.prefix_cache() &&
        std::ranges::count(target_.chunk_sizes, description.chunk_tokens()) == 0) {
      target_.chunk_sizes.push_back(description.chunk_tokens());
    }
  }
}

double RendezvousScore(uint64_t key, uint64_t candidate, double weight) {
  // Both are hashes already. Folding their full product makes each pair's bits independent.
  const auto product = static_cast<__uint128_t>(key) * candidate;
  const auto bits = static_cast<uint64_t>(product >> 64) ^ static_cast<uint64_t>(product);
  const double uniform = (static_cast<double>(bits >> 12) + 0.5) * 0x1p-52;
  return -weight / std::log(uniform);
}

uint64_t StableHash(std::string_view first, std::string_view second) {
  return ToIndexKey(Sha256().AddField(first).AddField(second).Finish().data());
}

}  // namespace reprise
