#include "scheduler/simulation/simulator.h"

#include <algorithm>
#include <limits>
#include <list>
#include <map>
#include <memory>

#include "absl/container/flat_hash_map.h"
#include "common/cache/eviction_order.h"
#include "scheduler/routing/router.h"

namespace reprise {
namespace {

constexpr CacheGrid kTraceGrid = {.chunk_tokens = kTraceBlockTokens, .keep_min = kTraceBlockTokens};

// A worker's host tier. It takes the device's victims, and gives up those that came first.
class SimulatedHostTier {
 public:
  SimulatedHostTier(int worker, size_t chunks, PrefixIndex& index)
      : worker_(worker), capacity_(chunks), index_(index) {}

  void Put(IndexKey key) {
    places_[key] = order_.insert(order_.end(), key);
    index_.Store(worker_, Tier::kHost, key);
    if (order_.size() > capacity_) Take(order_.front());
  }

  // Returns whether the chunk was there.
  bool Take(IndexKey key) {
    const auto place = places_.extract(key);
    if (place.empty()) return false;
    order_.erase(place.mapped());
    index_.Drop(worker_, Tier::kHost, key);
    return true;
  }

 private:
  const int worker_;
  const size_t capacity_;
  PrefixIndex& index_;
  std::list<IndexKey> order_;
  absl::flat_hash_map<IndexKey, std::list<IndexKey>::iterator> places_;
};

// A worker's pool of pages, less their content.
class SimulatedCache {
 public:
  struct Hits {
    int on_device = 0;
    int on_host = 0;
  };

  SimulatedCache(int worker, int pages, int host_chunks, PrefixIndex& index)
      : worker_(worker),
        capacity_(pages),
        order_(pages),
        index_(index),
        host_(worker, host_chunks, index) {}

  // Puts as many of the chunks on the device as fit, and returns how many were cached already.
  Hits Use(std::span<const IndexKey> keys, const ChunkUse& use) {
    keys = keys.first(std::min(keys.size(), capacity_));
    std::vector<int32_t> chain;
    for (const IndexKey key : keys) {
      const auto found = pages_.find(key);
      if (found == pages_.end()) break;
      order_.Withdraw(found->second);
      chain.push_back(found->second);
    }
    // No chunk outlives the one before it, so each tier's hits are a run without gaps.
    Hits hits = {.on_device = static_cast<int>(chain.size())};
    for (const IndexKey key : keys.subspan(hits.on_device)) hits.on_host += host_.Take(key);
    for (const IndexKey key : keys.subspan(hits.on_device)) chain.push_back(Store(key));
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
      host_.Put(evicted);
      index_.Drop(worker_, Tier::kDevice, evicted);
    }
    REPRISE_CHECK(pages_.emplace(key, page).second);
    index_.Store(worker_, Tier::kDevice, key);
    return page;
  }

  const int worker_;
  const size_t capacity_;
  EvictionOrder order_;
  PrefixIndex& index_;
  SimulatedHostTier host_;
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
    const auto chunks_in = [&](int64_t tokens) {
      return static_cast<int>(std::min(tokens / kTraceBlockTokens, most_pages));
    };
    for (int worker = 0; worker < fleet.workers; ++worker) {
      router_.AddWorker({.grid = kTraceGrid,
                         .slots = std::numeric_limits<int>::max(),
                         .capacity_tokens = fleet.kv_cache_tokens + fleet.kv_host_tokens});
      router_.SetAvailable(worker, true);
      caches_.emplace_back(worker, chunks_in(fleet.kv_cache_tokens),
                           chunks_in(fleet.kv_host_tokens), router_.index());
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
    const auto [on_device, on_host] = caches_[route.worker].Use(prompt.grids.front().keys, use);
    const int cached =
        kTraceGrid.ResumeOffset((on_device + on_host) * kTraceBlockTokens, prompt.tokens);
    const int loaded = std::max(0, cached - on_device * kTraceBlockTokens);
    const int cold = prompt.tokens - cached;
    result_.prompt_tokens += prompt.tokens;
    result_.cached_tokens += cached;
    result_.host_tokens += loaded;
    result_.cold_tokens[route.worker] += cold;

    absl::Time& prefilled = busy_until_[route.worker];
    prefilled = std::max(prefilled, now) +
                absl::Seconds((cold + kHostTokenCost * loaded) / fleet_.prefill_tokens_per_second);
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
