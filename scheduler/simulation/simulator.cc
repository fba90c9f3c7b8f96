#include "scheduler/simulation/simulator.h"

#include <algorithm>
#include <limits>
#include <map>
#include <memory>

#include "absl/container/flat_hash_map.h"
#include "common/cache/eviction_order.h"
#include "scheduler/routing/router.h"

namespace reprise {
namespace {

constexpr CacheGrid kTraceGrid = {.chunk_tokens = kTraceBlockTokens, .keep_min = kTraceBlockTokens};

// A worker's pool of pages, less their content.
class SimulatedCache {
 public:
  SimulatedCache(int worker, int pages, PrefixIndex& index)
      : worker_(worker), capacity_(pages), order_(pages), index_(index) {}

  // Caches as many of the chunks as fit, and returns how many were there already.
  int Use(std::span<const IndexKey> keys, const ChunkUse& use) {
    keys = keys.first(std::min(keys.size(), capacity_));
    std::vector<int32_t> chain;
    for (const IndexKey key : keys) {
      const auto found = pages_.find(key);
      if (found == pages_.end()) break;
      order_.Withdraw(found->second);
      chain.push_back(found->second);
    }
    const int hits = static_cast<int>(chain.size());
    for (const IndexKey key : keys.subspan(hits)) chain.push_back(Store(key));
    order_.NoteUse(chain, use);
    for (const int32_t page : chain) order_.Offer(page);
    return hits;
  }

 private:
  int32_t Store(IndexKey key) {
    auto page = static_cast<int32_t>(keys_.size());
    if (keys_.size() < capacity_) {
      keys_.push_back(key);
    } else {
      page = order_.TakeVictim().value();
      const IndexKey evicted = std::exchange(keys_[page], key);
      pages_.erase(evicted);
      index_.Drop(worker_, 0, evicted);
    }
    // No chunk outlives the one before it, so none after the first miss can be present.
    REPRISE_CHECK(pages_.emplace(key, page).second);
    index_.Store(worker_, 0, key);
    return page;
  }

  const int worker_;
  const size_t capacity_;
  EvictionOrder order_;
  PrefixIndex& index_;
  std::vector<IndexKey> keys_;  // By page.
  absl::flat_hash_map<IndexKey, int32_t> pages_;
};

// Keys of the real kind, taking each block's id as its tokens.
PromptKeys KeysOfBlocks(const TraceRequest& request) {
  Sha256 hasher;
  std::vector<IndexKey> keys;
  IndexKey key = 0;
  for (const uint64_t block : request.blocks) {
    key = ToIndexKey(hasher.AddInteger(key).AddInteger(block).Finish().data());
    keys.push_back(key);
  }
  keys.resize(request.prompt_tokens / kTraceBlockTokens);
  return {.tokens = request.prompt_tokens,
          .hash = key,
          .grids = {{.chunk_tokens = kTraceBlockTokens, .keys = std::move(keys)}}};
}

class Simulation {
 public:
  // `most_pages` is more than any cache could fill.
  Simulation(const SimulatedFleet& fleet, int64_t most_pages)
      : fleet_(fleet), router_(fleet.routing), busy_until_(fleet.workers, absl::UnixEpoch()) {
    const int64_t pages = std::min(fleet.kv_cache_tokens / kTraceBlockTokens, most_pages);
    for (int worker = 0; worker < fleet.workers; ++worker) {
      router_.AddWorker({.grid = kTraceGrid,
                         .slots = std::numeric_limits<int>::max(),
                         .capacity_tokens = fleet.kv_cache_tokens});
      router_.SetAvailable(worker, true);
      caches_.emplace_back(worker, static_cast<int>(pages), router_.index());
    }
    result_.cold_tokens.resize(fleet.workers);
  }

  void Serve(const TraceRequest& request) {
    const absl::Time now = absl::UnixEpoch() + request.arrival;
    RunUntil(now);
    const PromptKeys prompt = KeysOfBlocks(request);
    const Router::Route route = router_.Choose(prompt, std::nullopt, {}, now)->best;
    const auto placement = std::make_shared<Router::Placement>(router_.Place(prompt, route, now));
    // The cache reports at once, so the claims have nothing to cover.
    router_.index().Unclaim(route.worker, std::exchange(placement->claims, {}));

    const ChunkUse use = {.earlier_turns = fleet_.favour_returning ? placement->earlier_turns : 0};
    const int hits = caches_[route.worker].Use(prompt.grids.front().keys, use);
    const int cached = kTraceGrid.ResumeOffset(hits * kTraceBlockTokens, prompt.tokens);
    const int cold = prompt.tokens - cached;
    result_.prompt_tokens += prompt.tokens;
    result_.cached_tokens += cached;
    result_.cold_tokens[route.worker] += cold;

    absl::Time& prefilled = busy_until_[route.worker];
    prefilled = std::max(prefilled, now) + absl::Seconds(cold / fleet_.prefill_tokens_per_second);
    events_.emplace(prefilled, Event{.placement = placement, .is_end = false});
    events_.emplace(prefilled + request.reply_tokens * fleet_.decode_step,
                    Event{.placement = placement, .is_end = true});
  }

  const SimulationResult& result() const { return result_; }

 private:
  // The end of a request's prefill, or of the request.
  struct Event {
    std::shared_ptr<Router::Placement> placement;
    bool is_end = false;
  };

  void RunUntil(absl::Time now) {
    while (!events_.empty() && events_.begin()->first <= now) {
      const auto node = events_.extract(events_.begin());
      if (node.mapped().is_end) {
        router_.Release(*node.mapped().placement, node.key());
      } else {
        router_.Prefilled(*node.mapped().placement);
      }
    }
  }

  const SimulatedFleet fleet_;
  Router router_;
  std::vector<SimulatedCache> caches_;
  std::vector<absl::Time> busy_until_;
  std::multimap<absl::Time, Event> events_;
  SimulationResult result_;
};

}  // namespace

double SimulationResult::Reuse() const {
  return static_cast<double>(cached_tokens) / static_cast<double>(prompt_tokens);
}

double SimulationResult::BusiestOverMean() const {
  return static_cast<double>(std::ranges::max(cold_tokens) * std::ssize(cold_tokens)) /
         static_cast<double>(prompt_tokens - cached_tokens);
}

SimulationResult Simulate(std::span<const TraceRequest> trace, const SimulatedFleet& fleet) {
  int64_t blocks = 0;
  for (const TraceRequest& request : trace) blocks += std::ssize(request.blocks);
  Simulation simulation(fleet, blocks);
  for (const TraceRequest& request : trace) simulation.Serve(request);
  return simulation.result();
}

}  // namespace reprise
