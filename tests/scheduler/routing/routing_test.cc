#include <algorithm>
#include <array>
#include <map>
#include <random>

#include "scheduler/simulation/simulator.h"
#include "tests/scheduler/prompts.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Le;

// What one worker holds of one prompt, for each reason, in chunks from the start.
struct HeldPrefixes {
  std::array<int, 2> tiers = {};
  std::vector<int> claims;

  int Stored() const { return std::ranges::max(tiers); }
  int Held() const {
    return claims.empty() ? Stored() : std::max(Stored(), std::ranges::max(claims));
  }
};

TEST(PrefixIndex, AgreesWithAPlainModelUnderRandomChanges) {
  constexpr int kWorkers = 70;
  constexpr int kChunks = 100;
  const std::vector<IndexKey> all_keys = PromptOf({{1, kChunks}}).grids[0].keys;
  const std::span keys(all_keys);
  std::mt19937 random(1);
  PrefixIndex index;
  std::vector<HeldPrefixes> model(kWorkers);
  for (int step = 0; step < 1500; ++step) {
    // At first few workers hold anything, so that the search takes long strides.
    const int worker = static_cast<int>(random() % (1 + step / 20) * 33 % kWorkers);
    const int length = static_cast<int>(random() % (kChunks + 1));
    HeldPrefixes& held = model[worker];
    if (const auto choice = random() % 10; choice < 5) {
      const IndexedTier tier = choice % 2 == 0 ? IndexedTier::kDevice : IndexedTier::kHost;
      for (const IndexKey key : keys.first(length)) index.Store(worker, tier, key);
      for (const IndexKey key : keys.subspan(length)) index.Drop(worker, tier, key);
      held.tiers[choice % 2] = length;
    } else if (choice < 6) {
      index.Claim(worker, keys.first(held.claims.emplace_back(length)));
    } else if (choice < 8 && !held.claims.empty()) {
      index.Unclaim(worker, keys.first(held.claims.back()));
      held.claims.pop_back();
    } else if (choice < 9) {
      index.DropAll(worker);
      held.tiers = {};
    } else {
      index.Remove(worker);
      held = {};
    }
    ASSERT_EQ(index.Stored(worker), held.Stored());
    ASSERT_EQ(index.Held(worker), held.Held());
    const std::vector<int> matches = index.Match(keys, kWorkers);
    for (int i = 0; i < kWorkers; ++i) ASSERT_EQ(matches[i], model[i].Held()) << "at step " << step;
  }
}

TEST(PromptHistory, CountsTheTurnsOfAConversation) {
  PromptHistory history;
  const auto note = [&](const PromptKeys& prompt) {
    return history.NoteTurn(prompt.grids[0].keys);
  };
  EXPECT_EQ(note(PromptOf({{1, 4}})), 0);
  EXPECT_EQ(note(PromptOf({{1, 4}, {2, 3}})), 1);
  EXPECT_EQ(note(PromptOf({{1, 4}, {2, 3}, {3, 1}})), 2);
  EXPECT_EQ(note(PromptOf({{1, 3}, {4, 9}})), 0);
}

TEST(PromptHistory, APromptThatEndsWithTheSystemPromptDoesNotMakeEveryChatReturning) {
  PromptHistory history;
  history.NoteTurn(PromptOf({{1, 4}}).grids[0].keys);
  int returning = 0;
  for (uint64_t chat = 2; chat < 100; ++chat) {
    returning += history.NoteTurn(PromptOf({{1, 4}, {chat, 2}}).grids[0].keys) > 0;
  }
  EXPECT_LE(returning, PromptHistory::kPrivateForks);
}

Router::Route Best(Router& router, const PromptKeys& prompt, absl::Time now = kStart,
                   std::optional<int> home = std::nullopt) {
  return router.Choose(prompt, home, {}, now).value().best;
}

// Routes a request that is answered at once, and stores its chunks.
int ServeAtOnce(Router& router, const PromptKeys& prompt, absl::Time now) {
  Router::Placement placement = router.Place(prompt, Best(router, prompt, now), now);
  const int worker = placement.worker;
  StorePrompt(router, worker, prompt);
  router.Prefilled(placement);
  router.Release(std::move(placement), now);
  return worker;
}

TEST(Router, TakesTheLongestPrefixAndNeverCountsTheLastToken) {
  Router router(RoutingPolicy::kPrefix);
  AddWorkers(router, 3);
  StorePrompt(router, 1, PromptOf({{1, 2}}));
  StorePrompt(router, 2, PromptOf({{1, 5}}));
  PromptKeys prompt = PromptOf({{1, 5}});
  EXPECT_EQ(Best(router, prompt).worker, 2);
  EXPECT_EQ(Best(router, prompt).cached_tokens, 5 * 64);
  prompt.tokens = 5 * 64;
  EXPECT_EQ(Best(router, prompt).cached_tokens, 4 * 64);
}

TEST(Router, CountsOnlyBoundariesWhoseStateAWorkerHoldsOrWill) {
  constexpr int kTables = 300;
  Router router(RoutingPolicy::kPrefix);
  const CacheGrid grid{.states = {.tables = kTables}};
  router.SetAvailable(router.AddWorker({.grid = grid, .slots = 8, .capacity_tokens = 1 << 24}),
                      true);
  const PromptKeys prompt = PromptOf({{1, 9}});
  StorePrompt(router, 0, prompt);
  for (int table = 1; table <= kTables; ++table) {
    EXPECT_EQ(Best(router, prompt).cached_tokens, 0);
    router.index().Store(0, IndexedTier::kHost, IndexKeyInTable(prompt.grids[0].keys[3], table));
  }
  EXPECT_EQ(Best(router, prompt).cached_tokens, 4 * 64);
  const Router::Placement placement = router.Place(prompt, Best(router, prompt), kStart);
  EXPECT_EQ(Best(router, PromptOf({{1, 9}, {2, 3}})).cached_tokens, 9 * 64);

  const ChunkKey key = KeyInTable({}, kTables);
  EXPECT_EQ(ToIndexKey(key.data()), IndexKeyInTable(0, kTables));
}

TEST(Router, ExpectsTheStateBeforeThePromptsLastTokenWhereThatEndsAChunk) {
  Router router(RoutingPolicy::kPrefix);
  const CacheGrid grid{.states = {.tables = 3}};
  router.SetAvailable(router.AddWorker({.grid = grid, .slots = 8, .capacity_tokens = 1 << 24}),
                      true);
  PromptKeys prompt = PromptOf({{1, 9}});
  prompt.tokens = 9 * 64;
  router.Place(prompt, Best(router, prompt), kStart);
  EXPECT_EQ(Best(router, prompt).cached_tokens, 8 * 64);
  EXPECT_EQ(Best(router, PromptOf({{1, 9}, {2, 3}})).cached_tokens, 8 * 64);
}

TEST(Router, CountsOnlyBoundariesWhoseWindowAWorkerHoldsOrWill) {
  Router router(RoutingPolicy::kPrefix);
  const CacheGrid grid{.windows = {.tables = 2, .window = 128}};
  router.SetAvailable(router.AddWorker({.grid = grid, .slots = 8, .capacity_tokens = 1 << 24}),
                      true);
  const PromptKeys prompt = PromptOf({{1, 9}});
  const auto store = [&](int chunk, int table) {
    router.index().Store(0, IndexedTier::kHost,
                         IndexKeyInTable(prompt.grids[0].keys[chunk], table));
    return Best(router, prompt).cached_tokens / 64;
  };
  StorePrompt(router, 0, prompt);
  EXPECT_EQ(store(3, 1), 0);
  EXPECT_EQ(store(3, 2), 0);
  EXPECT_EQ(store(4, 2), 0);
  EXPECT_EQ(store(4, 1), 5);
  EXPECT_EQ(store(8, 1), 5);
  EXPECT_EQ(store(8, 2), 5);

  Router::Placement placement = router.Place(prompt, Best(router, prompt), kStart);
  EXPECT_EQ(Best(router, prompt).cached_tokens, 9 * 64);
  router.Release(std::move(placement), kStart);
  EXPECT_EQ(Best(router, prompt).cached_tokens, 5 * 64);

  // A worker without window tables, as every one of the first release is, resumes anywhere.
  AddWorkers(router, 1);
  StorePrompt(router, 1, PromptOf({{1, 7}}));
  EXPECT_EQ(Best(router, prompt).cached_tokens, 7 * 64);
}

TEST(Router, EscapesABacklogOnlyWhenItOutweighsThePrefix) {
  for (const RoutingPolicy policy : {RoutingPolicy::kPrefix, RoutingPolicy::kLongestPrefix}) {
    Router router(policy);
    AddWorkers(router, 2);
    const PromptKeys prompt = PromptOf({{1, 100}});
    StorePrompt(router, 1, prompt);
    router.Report(1, {.backlog_tokens = 6'000});
    EXPECT_EQ(Best(router, prompt).worker, 1);
    router.Report(1, {.backlog_tokens = 200'000});
    EXPECT_EQ(Best(router, prompt).worker, policy == RoutingPolicy::kPrefix ? 0 : 1);
  }
}

TEST(Router, RoundRobinIgnoresTheCacheAndSkipsTheUnavailable) {
  Router router(RoutingPolicy::kRoundRobin);
  AddWorkers(router, 3);
  router.SetAvailable(1, false);
  for (const int expected : {0, 2, 0, 2}) {
    EXPECT_EQ(ServeAtOnce(router, PromptOf({{1, 50}}), kStart), expected);
  }
}

TEST(Router, PrefersAWorkerThatNeedEvictNothing) {
  Router router(RoutingPolicy::kPrefix);
  router.SetAvailable(router.AddWorker({.grid = CacheGrid(), .capacity_tokens = 640}), true);
  AddWorkers(router, 1);
  EXPECT_EQ(Best(router, PromptOf({{1, 5}})).worker, 0);
  StorePrompt(router, 0, PromptOf({{2, 10}}));
  EXPECT_EQ(Best(router, PromptOf({{1, 5}})).worker, 1);
}

TEST(Router, PrefersAFasterTier) {
  Router router(RoutingPolicy::kPrefix);
  AddWorkers(router, 4);
  const PromptKeys prompt = PromptOf({{1, 50}});
  StorePrompt(router, 1, prompt, IndexedTier::kDisk);
  EXPECT_EQ(Best(router, prompt).worker, 1);
  StorePrompt(router, 2, prompt, IndexedTier::kHost);
  EXPECT_EQ(Best(router, prompt).worker, 2);
  StorePrompt(router, 3, prompt, IndexedTier::kHost);
  StorePrompt(router, 3, PromptOf({{1, 10}}));
  EXPECT_EQ(Best(router, prompt).worker, 3);
}

TEST(Router, NamesASourceThatHoldsMoreUnlessItHasFailedTheRequest) {
  Router router(RoutingPolicy::kPrefix);
  AddWorkers(router, 2);
  const PromptKeys prompt = PromptOf({{1, 50}});
  const auto source = [&](std::vector<int> avoid) {
    return router.Choose(prompt, std::nullopt, avoid, kStart)->best_with_room->source;
  };
  StorePrompt(router, 1, prompt);
  EXPECT_FALSE(source({}));
  router.SetAvailable(1, false);
  EXPECT_EQ(source({}).value().worker, 1);
  EXPECT_EQ(source({}).value().tokens, 50 * 64);
  EXPECT_FALSE(source({1}));
}

TEST(Router, ABurstComputesItsColdPrefixAtMostOncePerWorker) {
  Router router(RoutingPolicy::kPrefix);
  AddWorkers(router, 4);
  std::vector<int> cold_starts(4);
  for (uint64_t i = 0; i < 100; ++i) {
    const PromptKeys prompt = PromptOf({{1, 200}, {i + 2, 1}});
    const Router::Route route = Best(router, prompt);
    cold_starts[route.worker] += route.cached_tokens == 0;
    router.Place(prompt, route, kStart);
    if (i == 4) {
      EXPECT_THAT(cold_starts, ElementsAre(1, 0, 0, 0));
    }
  }
  EXPECT_THAT(cold_starts, Each(1));
}

TEST(Router, CreditForARequestEndsWithItOrSoonAfter) {
  Router router(RoutingPolicy::kPrefix);
  AddWorkers(router, 1);
  const PromptKeys prompt = PromptOf({{1, 5}});
  router.Release(router.Place(prompt, Best(router, prompt), kStart), kStart);
  EXPECT_EQ(Best(router, prompt).cached_tokens, 0) << "it was never prefilled";

  Router::Placement placement = router.Place(prompt, Best(router, prompt), kStart);
  router.Prefilled(placement);
  router.Release(placement, kStart);
  EXPECT_EQ(Best(router, prompt).cached_tokens, 5 * 64);
  EXPECT_EQ(Best(router, prompt, kStart + absl::Seconds(2)).cached_tokens, 0);
  EXPECT_EQ(router.in_flight(0), 0);
}

TEST(Router, ANewWorkerInheritsNothingWithAnOldNumber) {
  Router router(RoutingPolicy::kPrefix);
  AddWorkers(router, 1);
  const PromptKeys prompt = PromptOf({{1, 5}});
  StorePrompt(router, 0, prompt);
  const Router::Placement placement = router.Place(prompt, Best(router, prompt), kStart);
  router.RemoveWorker(0);
  AddWorkers(router, 1);
  router.Release(placement, kStart);
  EXPECT_EQ(Best(router, prompt).cached_tokens, 0);
  EXPECT_EQ(router.in_flight(0), 0);
}

TEST(Router, AConversationGoesHomeUnlessAnotherWorkerHoldsMore) {
  Router router(RoutingPolicy::kPrefix);
  AddWorkers(router, 3);
  const PromptKeys prompt = PromptOf({{1, 5}});
  router.Report(2, {.requests = 3});
  EXPECT_EQ(Best(router, prompt, kStart, 2).worker, 2);
  StorePrompt(router, 1, prompt);
  EXPECT_EQ(Best(router, prompt, kStart, 2).worker, 1);
}

TEST(Router, ChatsThatShareASystemPromptSpreadAndTheirFollowUpsStayPut) {
  for (const absl::Duration gap : {absl::Milliseconds(1), absl::Milliseconds(300)}) {
    Router router(RoutingPolicy::kPrefix);
    AddWorkers(router, 4);
    absl::Time now = kStart;
    std::map<uint64_t, int> homes;
    std::vector<int> chats(4);
    for (uint64_t chat = 2; chat < 202; ++chat) {
      homes[chat] = ServeAtOnce(router, PromptOf({{1, 31}, {chat, 1}}), now += gap);
      ++chats[homes[chat]];
    }
    EXPECT_THAT(chats, Each(Le(75))) << gap;
    for (const auto& [chat, home] : homes) {
      ASSERT_EQ(ServeAtOnce(router, PromptOf({{1, 31}, {chat, 3}}), now += gap), home) << gap;
    }
  }
}

// Conversations behind one shared block. Some sorts of user come back more than others.
std::vector<TraceRequest> MadeUpTraffic(int conversations) {
  std::mt19937_64 random(7);
  const auto uniform = [&] { return static_cast<double>((random() >> 11) + 1) * 0x1p-53; };
  std::vector<TraceRequest> trace;
  for (int i = 0; i < conversations; ++i) {
    TraceRequest turn = {.arrival = absl::Seconds(i * 0.2), .reply_tokens = 200, .blocks = {0}};
    const double chance_of_more = uniform() < 0.25 ? 0.8 : 0.1;
    do {
      for (auto blocks = 1 + random() % 6; blocks > 0; --blocks) turn.blocks.push_back(random());
      turn.prompt_tokens = static_cast<int>(turn.blocks.size()) * kTraceBlockTokens;
      trace.push_back(turn);
      turn.arrival += absl::Seconds(-40 * std::log(uniform()));
    } while (uniform() < chance_of_more);
  }
  std::ranges::stable_sort(trace, {}, &TraceRequest::arrival);
  return trace;
}

TEST(Simulator, AFleetBeatsOnePooledLruCacheAndTheSimplePolicies) {
  const std::vector<TraceRequest> trace = MadeUpTraffic(2500);
  const auto run = [&](RoutingPolicy routing) {
    return Simulate(trace, {.workers = 4, .kv_cache_tokens = 200'000, .routing = routing});
  };
  const SimulationResult pooled =
      Simulate(trace, {.workers = 1, .kv_cache_tokens = 800'000, .favour_returning = false});
  const SimulationResult ours = run(RoutingPolicy::kPrefix);
  EXPECT_GT(ours.Reuse(), 1.05 * pooled.Reuse());
  EXPECT_LT(ours.BusiestOverMean(), 1.15);
  EXPECT_GT(ours.Reuse(), 1.5 * run(RoutingPolicy::kRoundRobin).Reuse());
  EXPECT_EQ(run(RoutingPolicy::kLongestPrefix).BusiestOverMean(), 4);
}

TEST(Simulator, CountsFullBlocksAndKeepsWhatFits) {
  const std::string text =
      "\xEF\xBB\xBF"
      R"({"timestamp": 9, "input_length": 1700, "output_length": 1, "hash_ids": [1, 2, 3, 4]})"
      "\r\n\r\n"
      R"({"hash_ids": [1, 2, 3, 4], "output_length": 1, "input_length": 1700, "timestamp": 0})";
  ASSERT_OK_AND_ASSIGN(const auto trace, ParseTrace(text));
  EXPECT_EQ(Simulate(trace, {.kv_cache_tokens = 9999}).cached_tokens, 3 * 512);
  EXPECT_EQ(Simulate(trace, {.kv_cache_tokens = 1100}).cached_tokens, 2 * 512);
  EXPECT_EQ(Simulate(trace, {.kv_cache_tokens = 0}).cached_tokens, 0);
}

TEST(Simulator, DeviceAndHostCapacitiesAddUp) {
  const std::vector<TraceRequest> trace = MadeUpTraffic(300);
  SimulatedFleet fleet = {.workers = 1, .kv_cache_tokens = 600 * 512, .favour_returning = false};
  const SimulationResult flat = Simulate(trace, fleet);
  fleet.kv_cache_tokens = 200 * 512;
  fleet.kv_host_tokens = 400 * 512;
  const SimulationResult tiered = Simulate(trace, fleet);
  EXPECT_EQ(tiered.cached_tokens, flat.cached_tokens);
  EXPECT_GT(tiered.host_tokens, 0);
}

TEST(Trace, NamesTheLineAndTheField) {
  const auto fails = [](std::string_view fragment) {
    return FailsWith(absl::StatusCode::kInvalidArgument, std::string(fragment));
  };
  EXPECT_THAT(ParseTrace(" \n"), fails("no requests"));
  EXPECT_THAT(ParseTrace("\n[]"), fails("line 2: timestamp is missing"));
  EXPECT_THAT(ParseTrace(R"({"timestamp": 0, "input_length": 0})"), fails("input_length is 0"));
  EXPECT_THAT(
      ParseTrace(R"({"timestamp": 0, "input_length": 1024, "output_length": 1, "hash_ids": [1]})"),
      fails("too few for 1024 tokens"));
}

}  // namespace
}  // namespace reprise
