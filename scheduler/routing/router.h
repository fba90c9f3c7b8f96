#pragma once

#include <bitset>
#include <cstdint>
#include <deque>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "common/cache/chunk_key.h"
#include "common/cache/tenant_share.h"
#include "scheduler/routing/prefix_index.h"
#include "scheduler/routing/prompt_history.h"
#include "scheduler/routing/routing_policy.h"

namespace reprise {

// What loading a token's KV from a lower tier is taken to cost, against computing it.
inline constexpr double kHostTokenCost = 0.1;
inline constexpr double kDiskTokenCost = 0.5;

// A set of things that a worker honours. Routing only compares such sets.
using Capabilities = std::bitset<64>;

struct WorkerShape {
  std::optional<CacheGrid> grid;  // Unset if it caches nothing.
  int slots = 1;
  int64_t capacity_tokens = 0;  // Of all its tiers.
  int max_context = std::numeric_limits<int>::max();
  Capabilities capabilities;
};

// What a request asks of a worker.
struct WorkerNeeds {
  Owner owner;
  int context = 0;  // Its tokens so far, and room for one more.
  Capabilities capabilities;
  std::optional<uint64_t> adapter;  // Any key of its version, as in SetAdapters.
};

// What a worker last said of itself. It covers other schedulers' requests too.
struct ReportedLoad {
  int requests = 0;
  int64_t backlog_tokens = 0;
};

// A prompt, as routing sees it.
struct PromptKeys {
  struct OnGrid {
    int chunk_tokens = 0;
    std::vector<IndexKey> keys;
  };

  int tokens = 0;
  uint64_t hash = 0;          // Tells it from other prompts.
  std::vector<OnGrid> grids;  // One for each chunk size in use. None if it bypasses the cache.
};

// Places the requests for one fingerprint on its workers. See docs/internals/scheduler.md.
// It is given the time, which never goes back. Not thread-safe.
class Router {
 public:
  // Another worker, from which more of a prompt could be fetched.
  struct Source {
    int worker = 0;
    int tokens = 0;  // From the prompt's start.
  };
  struct Route {
    int worker = 0;
    int cached_tokens = 0;  // As far as the index knows.
    double cost = 0;        // In tokens of prefill.
    std::optional<Source> source;
  };
  struct Choice {
    Route best;
    std::optional<Route> best_with_room;  // Among workers that have room. It alone has a source.
  };
  // A request on a worker. It may outlast the worker.
  struct Placement {
    int worker = 0;
    int earlier_turns = 0;
    uint64_t incarnation = 0;
    TenantTag tenant{};
    int backlog_tokens = 0;
    std::vector<IndexKey> claims;
  };

  explicit Router(RoutingPolicy policy) : policy_(policy) {}

  // Returns the worker's number, which is reused after RemoveWorker. It starts unavailable.
  int AddWorker(const WorkerShape& shape);
  void RemoveWorker(int worker);
  void SetAvailable(int worker, bool available) { workers_[worker].available = available; }
  void Report(int worker, const ReportedLoad& load) { workers_[worker].reported = load; }
  // The versions of adapters that the worker holds.
  void SetAdapters(int worker, std::span<const uint64_t> adapters);
  PrefixIndex& index() { return index_; }
  const PrefixIndex& index() const { return index_; }

  int in_flight(int worker) const { return workers_[worker].in_flight; }
  // Whether there are available workers, and none has a free slot.
  bool IsFull() const;
  // Whether the tenant holds less than its share of some worker's slots, of which one is free or is
  // held by a tenant beyond its share. The worker will preempt that one. A share of less than one
  // slot counts only if `round_up`.
  bool OwesSlotTo(const Owner& owner, bool round_up) const;

  // `home` is where the prompt's conversation is known to live. Empty if every available worker is
  // in `avoid` or falls short of `needs`.
  std::optional<Choice> Choose(const PromptKeys& prompt, std::optional<int> home,
                               std::span<const int> avoid, absl::Time now,
                               const WorkerNeeds& needs = {});

  // Takes a slot, and credits the worker with the prompt's chunks before it has reported them.
  Placement Place(const PromptKeys& prompt, const Route& route, absl::Time now,
                  const Owner& owner = {}, std::optional<uint64_t> adapter = std::nullopt);
  // The request's prompt has been computed.
  void Prefilled(Placement& placement);
  // The request has ended. If it was prefilled, its credit lasts until the worker's own report of
  // the chunks has had time to arrive.
  void Release(Placement placement, absl::Time now);

  // Lets recent work fade and credit expire. The other methods that take the time do so too.
  void Advance(absl::Time now);

 private:
  struct SlotHolder {
    double weight = 1;
    int in_flight = 0;
  };
  struct WorkerState {
    uint64_t incarnation = 0;  // 0 while the number is free.
    WorkerShape shape;
    bool available = false;
    ReportedLoad reported;
    int in_flight = 0;
    int64_t backlog_tokens = 0;
    double recent_work = 0;
    absl::flat_hash_map<TenantTag, SlotHolder> holders;
    double total_weight = 0;  // Of those.
    // When a request was last sent to it with each adapter that it holds.
    absl::flat_hash_map<uint64_t, absl::Time> adapters;

    bool HasFreeSlot() const { return available && in_flight < shape.slots; }
    bool HasRoomFor(const Owner& owner) const {
      return HasFreeSlot() || OwesSlotTo(owner, /*round_up=*/true);
    }
    bool OwesSlotTo(const Owner& owner, bool round_up) const;
    bool Meets(const WorkerNeeds& needs) const;
    void SumWeights();
  };
  // How much of a prompt each worker would reuse: nothing, if it is to be avoided.
  struct Matches {
    std::vector<int> cached_tokens;
    int longest = 0;   // Among available workers.
    double forks = 0;  // At the end of the longest.
  };

  Matches Match(const PromptKeys& prompt, std::span<const int> avoid, absl::Time now) const;
  double Cost(int worker, const PromptKeys& prompt, const Matches& matches,
              std::optional<int> home) const;
  double TierCost(int worker, const PromptKeys& prompt, int cached_tokens) const;
  double AdapterCost(int worker, std::optional<uint64_t> adapter) const;
  std::optional<Source> SourceFor(int worker, const Matches& matches) const;
  double LoadCost(int worker, int cold_tokens) const;
  // The placement's worker, or null if it has been removed.
  WorkerState* WorkerOf(const Placement& placement);

  const RoutingPolicy policy_;
  std::vector<WorkerState> workers_;
  PrefixIndex index_;
  PromptHistory history_;
  std::deque<std::pair<absl::Time, Placement>> expiring_;
  absl::Time now_ = absl::InfinitePast();
  uint64_t incarnations_ = 0;
  int last_worker_ = -1;
};

}  // namespace reprise
