#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "reprise/v1/admin.pb.h"
#include "reprise/v1/worker.pb.h"
#include "scheduler/fleet/conversation_table.h"
#include "scheduler/routing/slot_queue.h"

namespace reprise {

class WorkerClient;
struct ServedModel;

// One process of a worker. Requests share it, and it may outlast its place in the fleet.
struct RemoteWorker {
  WorkerId id = 0;
  std::string address;
  v1::WorkerDescription description;
  std::shared_ptr<WorkerClient> client;
  std::atomic<bool> draining = false;
  std::atomic<int64_t> recall_unix_ms = 0;  // The latest recall that it has reported.

  bool Has(v1::Capability capability) const {
    return std::ranges::count(description.capabilities(), capability) > 0;
  }
};

// What a request needs to know of the workers that it will be sent to: a pool, or those of its
// workers that hold one version of an adapter.
struct Target {
  std::string name;  // These two are what clients see.
  std::string fingerprint;
  std::string adapter;      // Its hash. Empty for the model itself.
  bool is_private = false;  // As in AdapterLedger.
  std::string base_name;    // These two are the pool's.
  std::string base_fingerprint;
  std::shared_ptr<const ServedModel> model;
  int max_context = 0;  // As in ContextLimits.
  // These cover the workers that take requests.
  int workers = 0;
  int slots = 0;
  std::vector<int> chunk_sizes;  // Of those that cache, without repeats.
  std::set<std::string, std::less<>> aliases;

  // Says in a request what is to compute it.
  void Address(v1::WorkerGenerateRequest& request) const {
    request.set_fingerprint(base_fingerprint);
    request.set_adapter(adapter);
    if (!adapter.empty()) request.set_adapter_name(name);
  }

  bool IsOpenTo(const Tenant& tenant) const {
    if (!adapter.empty()) return tenant.MayUseAdapter(name, is_private);
    return tenant.Lists(name) ||
           std::ranges::any_of(aliases, [&](const auto& alias) { return tenant.Lists(alias); });
  }
};

// The workers that serve one model under one fingerprint, any of which gives a request the same
// answer, and the requests that wait for them. Not thread-safe.
class Pool {
 public:
  struct Member {
    std::shared_ptr<RemoteWorker> worker;
    uint64_t address_hash = 0;
    v1::WorkerLoad load;
    v1::AdapterReport adapters;
    uint64_t drain_changes = 0;  // The most that it is known to have had.
    bool synchronised = false;   // Its first snapshot is complete.
    bool behind = false;         // It has a purge to catch up on.

    bool IsKnown() const { return synchronised && !behind; }
    bool IsAvailable() const { return IsKnown() && !worker->draining; }
  };

  // One version of an adapter, on the workers that take requests.
  struct AdapterVersion {
    int workers = 0;
    int slots = 0;
    bool is_current = false;  // On some worker, it has not been replaced.
  };
  using AdapterVersions = std::map<std::string, AdapterVersion>;  // By hash.

  Pool(const v1::WorkerDescription& description, std::shared_ptr<const ServedModel> model,
       RoutingPolicy policy);

  // Equal for equal names and fingerprints, in every scheduler.
  uint64_t id() const { return id_; }
  const Target& target() const { return target_; }
  SlotQueue& queue() { return queue_; }
  const SlotQueue& queue() const { return queue_; }
  // By their numbers in the router.
  const std::map<int, Member>& members() const { return members_; }

  // By name.
  const std::map<std::string, AdapterVersions, std::less<>>& adapters() const { return adapters_; }
  // Of one of those.
  Target TargetOf(const std::string& adapter, const std::string& hash) const;

  // Returns the worker's number.
  int Add(std::shared_ptr<RemoteWorker> worker);
  void Remove(int number);
  // Takes in the chunks and the load that a message reports.
  void Apply(int number, const v1::WatchResponse& message);
  // Takes WorkerLoad.drain_changes, which may be older than what is known.
  void NoteDrainChanges(int number, uint64_t changes);
  // Returns false if the report is no newer than what is known.
  bool NoteAdapters(int number, const v1::AdapterReport& report);
  void SetBehind(int number, bool behind);
  // No alias or adapter that is one of `names` counts from now on.
  void ReserveNames(const std::set<std::string>& names);
  void SetContextLimit(int tokens) { target_.max_context = tokens; }

  // All of it but the number of conversations.
  v1::WorkerStatus StatusOf(int number) const;
  // The available worker that `hint` prefers. Few hints change their mind when workers come or go.
  std::optional<int> Preferred(uint64_t hint) const;

 private:
  void UpdateAvailability();
  void CountAdapters(const Member& member);

  const uint64_t id_;
  Target target_;
  SlotQueue queue_;
  std::map<int, Member> members_;
  std::set<std::string> reserved_names_;
  std::map<std::string, AdapterVersions, std::less<>> adapters_;
};

// A score for rendezvous hashing: of several candidates, each has the highest with a probability in
// proportion to its weight. It is the same in every process.
double RendezvousScore(uint64_t key, uint64_t candidate, double weight);

// A hash that is the same in every process.
uint64_t StableHash(std::string_view first, std::string_view second = {});

}  // namespace reprise
