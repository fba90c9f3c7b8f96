#include <algorithm>
#include <map>
#include <random>
#include <set>

#include "scheduler/simulation/simulator.h"
#include "tests/scheduler/prompts.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Le;

// The obvious index, against which the real one is checked.
struct PlainIndex {
  std::set<std::tuple<int, IndexKey, int>> stored;  // (worker, key, tier)
  std::multiset<std::pair<int, IndexKey>> claims;

  bool Stores(int worker, IndexKey key) const {
    return stored.contains({worker, key, 0}) || stored.contains({worker, key, 1});
  }
  int Match(int worker, std::span<const IndexKey> keys) const {
    const auto holds = [&](IndexKey key) {
      return Stores(worker, key) || claims.contains({worker, key});
    };
    return static_cast<int>(std::ranges::find_if_not(keys, holds) - keys.begin());
  }
};

TEST(PrefixIndex, AgreesWithAPlainIndexUnderRandomChanges) {
  constexpr int kWorkers = 70;
  const std::vector<IndexKey> keys = {64, 128, 3, 4};  // The first two share a shard.
  std::mt19937 random(1);
  PrefixIndex index;
  PlainIndex plain;
  std::set<int> depths_seen;
  for (int step = 0; step < 10'000; ++step) {
    const int worker = static_cast<int>(random() % kWorkers);
    const int tier = static_cast<int>(random() % 2);
    const IndexKey key = keys[random() % keys.size()];
    const auto is_workers = [&](const auto& entry) { return std::get<0>(entry) == worker; };
    if (const auto choice = random() % 100; choice < 35) {
      index.Store(worker, tier, key);
      plain.stored.insert({worker, key, tier});
    } else if (choice < 70) {
      index.Drop(worker, tier, key);
      plain.stored.erase({worker, key, tier});
    } else if (choice < 80) {
      index.Claim(worker, {&key, 1});
      plain.claims.insert({worker, key});
    } else if (choice < 96) {
      if (plain.claims.extract({worker, key})) index.Unclaim(worker, {&key, 1});
    } else {
      choice < 98 ? index.DropAll(worker) : index.Remove(worker);
      std::erase_if(plain.stored, is_workers);
      if (choice >= 98) std::erase_if(plain.claims, is_workers);
    }
    ASSERT_EQ(index.Stored(worker),
              std::ranges::count_if(keys, [&](IndexKey k) { return plain.Stores(worker, k); }));
    const std::vector<int> matches = index.Match(keys, kWorkers);
    for (const int checked : {worker, (worker + 1) % kWorkers, (worker + 32) % kWorkers}) {
      ASSERT_EQ(matches[checked], plain.Match(checked, keys)) << "at step " << step;
    }
    depths_seen.insert(matches[worker]);
  }
  EXPECT_THAT(depths_seen, ElementsAre(0, 1, 2, 3, 4));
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
  ASSERT_OK_AND_ASSIGN(
      const auto trace,
      ParseTrace(
          "\xEF\xBB\xBF"
          R"({"timestamp": 9, "input_length": 1700, "output_length": 1, "hash_ids": [1, 2, 3, 4]})"
          "\r\n\r\n"
          R"({"hash_ids": [1, 2, 3, 4], "output_length": 1, "input_length": 1700, "timestamp": 0})"));
  EXPECT_EQ(Simulate(trace, {.kv_cache_tokens = 9999}).cached_tokens, 3 * 512);
  EXPECT_EQ(Simulate(trace, {.kv_cache_tokens = 1100}).cached_tokens, 2 * 512);
  EXPECT_EQ(Simulate(trace, {.kv_cache_tokens = 0}).cached_tokens, 0);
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
