// The cost of a routing decision beside that of hashing its prompt, and the index's memory.
#include <benchmark/benchmark.h>
#include <malloc.h>

#include <random>

#include "absl/time/clock.h"
#include "common/base/status.h"
#include "scheduler/routing/router.h"

namespace reprise {
namespace {

constexpr int kWorkers = 1000;
constexpr int kChunksPerWorker = 10'000;
constexpr int kChunkTokens = 64;
constexpr int kPromptChunks = 512;
constexpr int kPrompts = 2000;  // Too many for their entries to stay in the processor's cache.

size_t HeapBytes() {
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

std::vector<IndexKey> RandomKeys(std::mt19937_64& random, int count) {
  std::vector<IndexKey> keys(count);
  for (IndexKey& key : keys) key = random();
  return keys;
}

PromptKeys PromptWith(std::vector<IndexKey> keys) {
  return {.tokens = kPromptChunks * kChunkTokens,
          .hash = keys.back(),
          .grids = {{.chunk_tokens = kChunkTokens, .keys = std::move(keys)}}};
}

// A thousand workers with ten million chunks, and prompts of 32k tokens.
struct LargeFleet {
  LargeFleet() {
    std::mt19937_64 random(1);
    const std::vector<IndexKey> system_prompt = RandomKeys(random, 32);
    for (int i = 0; i < kPrompts; ++i) {
      std::vector<IndexKey> keys = RandomKeys(random, kPromptChunks);
      std::ranges::copy(system_prompt, keys.begin());
      conversations.push_back(PromptWith(std::move(keys)));
    }
    everywhere.push_back(PromptWith(RandomKeys(random, kPromptChunks)));

    const size_t before = HeapBytes();
    for (int worker = 0; worker < kWorkers; ++worker) {
      router.AddWorker({.grid = CacheGrid(), .slots = 256, .capacity_tokens = 1 << 20});
      router.SetAvailable(worker, true);
      for (int i = worker; i < kPrompts; i += kWorkers)
        Store(worker, conversations[i].grids[0].keys);
      Store(worker, std::span(everywhere[0].grids[0].keys).first(worker % kPromptChunks + 1));
      Store(worker, RandomKeys(random, kChunksPerWorker - router.index().Stored(worker)));
    }
    bytes_per_chunk = static_cast<double>(HeapBytes() - before) / (kWorkers * kChunksPerWorker);
  }

  void Store(int worker, std::span<const IndexKey> keys) {
    for (const IndexKey key : keys) router.index().Store(worker, IndexedTier::kDevice, key);
  }

  Router router{RoutingPolicy::kPrefix};
  // Each is held by one worker, and begins with a system prompt that all hold.
  std::vector<PromptKeys> conversations;
  // One prompt, of which every worker holds a different part.
  std::vector<PromptKeys> everywhere;
  double bytes_per_chunk = 0;
};

LargeFleet& TheLargeFleet() {
  static LargeFleet fleet;
  return fleet;
}

void HashPrompt(benchmark::State& state) {
  const std::vector<TokenId> tokens(kPromptChunks * kChunkTokens, 7);
  while (state.KeepRunning()) benchmark::DoNotOptimize(ChunkKeys({}, tokens, kChunkTokens));
}
BENCHMARK(HashPrompt)->Unit(benchmark::kMicrosecond);

// With `place`, it also does all the bookkeeping of sending the request and of its end.
void Route(benchmark::State& state, std::vector<PromptKeys> LargeFleet::* prompts, bool place) {
  LargeFleet& fleet = TheLargeFleet();
  absl::Time now = absl::Now();
  for (size_t i = 0; state.KeepRunning(); ++i) {
    const PromptKeys& prompt = (fleet.*prompts)[i % (fleet.*prompts).size()];
    now += absl::Microseconds(1);
    const Router::Route route = fleet.router.Choose(prompt, std::nullopt, {}, now)->best;
    REPRISE_CHECK(route.cached_tokens > 0);
    if (place) fleet.router.Release(fleet.router.Place(prompt, route, now), now);
  }
  state.counters["bytes_per_chunk"] = fleet.bytes_per_chunk;
}
BENCHMARK_CAPTURE(Route, conversation, &LargeFleet::conversations, false)
    ->Unit(benchmark::kMicrosecond);
BENCHMARK_CAPTURE(Route, held_everywhere, &LargeFleet::everywhere, false)
    ->Unit(benchmark::kMicrosecond);
BENCHMARK_CAPTURE(Route, and_place, &LargeFleet::conversations, true)
    ->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace reprise

BENCHMARK_MAIN();
