#include "scheduler/simulation/simulator.h"

#include <algorithm>
#include <limits>
#include <map>
#include <memory>

#include "common/cache/time_per_chunk.h"
#include "scheduler/routing/router.h"
#include "scheduler/simulation/simulated_cache.h"

namespace reprise {
namespace {

constexpr CacheGrid kTraceGrid = {.chunk_tokens = kTraceBlockTokens, .keep_min = kTraceBlockTokens};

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
      : fleet_(fleet), router_(fleet.routing), busy_(fleet.workers) {
    const auto chunks_in = [&](int64_t tokens) {
      return static_cast<int>(std::min(tokens / kTraceBlockTokens, most_pages));
    };
    const SimulatedCache::Capacity capacity = {.device = chunks_in(fleet.kv_cache_tokens),
                                               .host = chunks_in(fleet.kv_host_tokens),
                                               .disk = chunks_in(fleet.kv_disk_tokens)};
    for (int worker = 0; worker < fleet.workers; ++worker) {
      router_.AddWorker({.grid = kTraceGrid,
                         .slots = std::numeric_limits<int>::max(),
                         .capacity_tokens = fleet.capacity_tokens()});
      router_.SetAvailable(worker, true);
      caches_.emplace_back(worker, capacity, router_.index());
    }
    result_.cold_tokens.resize(fleet.workers);
  }

  // Returns the time to its first token.
  absl::Duration Serve(const TraceRequest& request) {
    const absl::Time now = absl::UnixEpoch() + request.arrival;
    RunUntil(now);
    const PromptKeys prompt = KeysOfBlocks(request);
    const Router::Route route =
        router_.Choose(prompt, std::nullopt, {}, now)->best_with_room.value();
    const auto placement = std::make_shared<Router::Placement>(router_.Place(prompt, route, now));
    // The cache reports at once, so the claims have nothing to cover.
    router_.index().Unclaim(route.worker, std::exchange(placement->claims, {}));

    const ChunkUse use = {.earlier_turns = fleet_.favour_returning ? placement->earlier_turns : 0};
    const SimulatedCache::Hits hits = caches_[route.worker].Use(prompt.grids.front().keys, use);
    const Restored restored = Restore(hits, route.source, prompt.tokens);
    const int cold = prompt.tokens - restored.tokens;
    result_.prompt_tokens += prompt.tokens;
    result_.cached_tokens += restored.tokens;
    result_.cold_tokens[route.worker] += cold;

    Busy& busy = busy_[route.worker];
    absl::Time loaded = now;
    if (restored.time > absl::ZeroDuration()) {
      loaded = busy.loading = std::max(busy.loading, now) + restored.time;
    }
    // Others' prompts go ahead while this one is being loaded.
    busy.prefilling = std::max(busy.prefilling, now) + PrefillTime(cold);
    const absl::Time prefilled = std::max(busy.prefilling, loaded + PrefillTime(cold));
    events_.emplace(prefilled, Event{.placement = placement, .is_end = false});
    events_.emplace(prefilled + request.reply_tokens * fleet_.decode_step,
                    Event{.placement = placement, .is_end = true});
    return prefilled - now;
  }

  const SimulationResult& result() const { return result_; }

 private:
  // The end of a request's prefill, or of the request.
  struct Event {
    std::shared_ptr<Router::Placement> placement;
    bool is_end = false;
  };

  // When a worker will have done what it has been given.
  struct Busy {
    absl::Time loading = absl::UnixEpoch();
    absl::Time prefilling = absl::UnixEpoch();
  };
  struct Restored {
    int tokens = 0;  // From the prompt's start.
    absl::Duration time;
  };

  absl::Duration PrefillTime(int tokens) const {
    return absl::Seconds(tokens / fleet_.prefill_tokens_per_second);
  }

  // Takes each source in turn, as a worker does, and stops at one that computing would beat.
  Restored Restore(const SimulatedCache::Hits& hits, const std::optional<Router::Source>& source,
                   int prompt_tokens) {
    const auto offset_after = [&](int chunks) {
      return kTraceGrid.ResumeOffset(chunks * kTraceBlockTokens, prompt_tokens);
    };
    Restored restored = {.tokens = offset_after(hits.on_device)};
    const auto load = [&](int end, double rate, int64_t& total, bool always = false) {
      const int tokens = std::max(end - restored.tokens, 0);
      const absl::Duration time = absl::Seconds(tokens / rate);
      if (!always && !LoadingPays(time, PrefillTime(tokens))) return false;
      restored = {restored.tokens + tokens, restored.time + time};
      total += tokens;
      return true;
    };
    const int near_chunks = hits.on_device + hits.on_host;
    load(offset_after(near_chunks), fleet_.host_tokens_per_second, result_.host_tokens,
         /*always=*/true);
    if (load(offset_after(near_chunks + hits.on_disk), fleet_.disk_tokens_per_second,
             result_.disk_tokens) &&
        fleet_.kv_transfer && source) {
      load(source->tokens, fleet_.peer_tokens_per_second, result_.peer_tokens);
    }
    return restored;
  }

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
  std::vector<Busy> busy_;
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
  absl::Duration waited;
  for (const TraceRequest& request : trace) waited += simulation.Serve(request);
  SimulationResult result = simulation.result();
  result.mean_time_to_first_token = waited / std::ssize(trace);
  return result;
}

}  // namespace reprise
