// What one tenant at its worst leaves to another.
#include "tests/worker/engine/tiers_fixture.h"

namespace reprise {
namespace {

Request Of(const char* tenant, Request request, float weight = 1) {
  request.tenant = tenant;
  request.weight = weight;
  return request;
}

// The parameter is the pipeline's depth.
class FairnessTest : public testing::TestWithParam<int> {
 protected:
  // Steps from its submission to its first token.
  static int StepsToFirstToken(EngineRig& rig, const Request& request) {
    const size_t before = rig.runner.plans().size();
    const auto& result = rig.Submit(request);
    while (result.reply.empty()) rig.Turn();
    return rig.runner.plans().size() - before;
  }

  static void RunSteps(EngineRig& rig, size_t steps) {
    for (steps += rig.runner.plans().size(); rig.runner.plans().size() < steps;) rig.Turn();
  }

  EngineOptions options_ = SmallEngine(GetParam());
};
INSTANTIATE_TEST_SUITE_P(Depths, FairnessTest, testing::Values(1, 2));

TEST_P(FairnessTest, ATenantThatHoldsEveryPageGivesSomeUpAtOnce) {
  EngineRig rig(options_);
  for (int i = 0; i < 6; ++i) rig.Submit(Of("hog", Prompt(i, 150, 300)));
  RunSteps(rig, 80);
  ASSERT_GT(rig.last.load.waiting, 0);
  EXPECT_EQ(StepsToFirstToken(rig, Of("light", Prompt(9, 300))), 300 / 32 + GetParam());
  rig.RunToIdle();
}

TEST_P(FairnessTest, StepsAreShortForAWhileAfterAnotherTenantHasCome) {
  options_.step_tokens = 128;
  options_.mixed_step_tokens = 32;
  EngineRig rig(options_);
  int seed = 0;
  const auto first_step_of_a_long_prompt = [&] {
    const size_t step = rig.runner.plans().size();
    rig.Run(Of("hog", Prompt(++seed, 256, 1)));
    return rig.runner.plans()[step].tokens.size();
  };
  EXPECT_EQ(first_step_of_a_long_prompt(), 128);
  rig.Run(Of("light", Prompt(0, 5, 1)));
  for (int steps = 0; steps < RecentCompany::kSteps; steps += 256 / 32) {
    ASSERT_EQ(first_step_of_a_long_prompt(), 32);
  }
  EXPECT_EQ(first_step_of_a_long_prompt(), 128);
}

TEST_P(FairnessTest, SlotsDivideByWeightAndIdleOnesAreAnyones) {
  EngineRig rig(options_);
  std::vector<const EngineRig::Result*> hog(20);
  std::vector<const EngineRig::Result*> heavy(20);
  const auto count_advancing = [&](const std::vector<const EngineRig::Result*>& results) {
    std::vector<size_t> before;
    before.reserve(results.size());
    for (const auto* result : results) before.push_back(result->reply.size());
    RunSteps(rig, 4);
    return std::ranges::count_if(results, [&, i = 0](const auto* result) mutable {
      return result->reply.size() > before[i++];
    });
  };
  for (int i = 0; i < 20; ++i) hog[i] = &rig.Submit(Of("hog", Prompt(i, 2, 60)));
  EXPECT_EQ(count_advancing(hog), 8);

  for (int i = 0; i < 20; ++i) heavy[i] = &rig.Submit(Of("heavy", Prompt(i, 2, 60), 3));
  RunSteps(rig, 4);
  EXPECT_EQ(count_advancing(hog), 2);
  EXPECT_EQ(count_advancing(heavy), 6);
  EXPECT_EQ(rig.last.counters.preemptions, 6);
  rig.RunToIdle();
}

TEST_P(FairnessTest, OnlyAWholeShareTakesATenantsOnlySlot) {
  options_.slots = 4;
  EngineRig rig(options_);
  for (const char* tenant : {"a", "b", "c", "d", "e"}) rig.Submit(Of(tenant, Prompt(1, 2, 100)));
  RunSteps(rig, 8);
  EXPECT_EQ(rig.last.counters.preemptions, 0);
  EXPECT_LE(StepsToFirstToken(rig, Of("heavy", Prompt(9, 10, 1), 100)), GetParam());
  rig.RunToIdle();
  EXPECT_EQ(rig.last.counters.preemptions, 1);
}

TEST_P(FairnessTest, AFloodOfShortPromptsLeavesAnotherTenantHalfOfThePrefill) {
  options_.mixed_step_tokens = options_.step_tokens;
  EngineRig rig(options_);
  for (int i = 0; i < 200; ++i) rig.Submit(Of("hog", Prompt(i, 16, 1)));
  RunSteps(rig, 2);
  EXPECT_LE(StepsToFirstToken(rig, Of("light", Prompt(999, 128))), 128 / 32 + GetParam());
}

TEST_P(FairnessTest, ARequestJustBeyondItsShareRunsOnCredit) {
  options_.max_context = options_.pages * kTestChunk;
  EngineRig rig(options_);
  int seed = 0;
  const auto turn_beside_hog = [&](int others) {
    if (rig.last.load.running + rig.last.load.waiting < 6 + others) {
      rig.Submit(Of("hog", Prompt(++seed, 75, 50)));
    }
    rig.Turn();
  };
  while (rig.runner.plans().size() < 100) turn_beside_hog(0);
  const auto& large = rig.Submit(Of("large", Prompt(0, 550, 75)));
  while (large.reply.empty()) turn_beside_hog(1);
  const size_t began = rig.runner.plans().size();
  while (!large.ending) turn_beside_hog(1);
  EXPECT_LT(began - 100, 1024 / 2) << "it did not wait for a turn";
  EXPECT_LE(rig.runner.plans().size() - began, 75 + GetParam()) << "it was never preempted";
}

TEST_P(FairnessTest, ALoanDelaysNoFirstTokenOfATenantThatHasNothingRunning) {
  options_.max_context = options_.pages * kTestChunk;
  EngineRig rig(options_);
  const auto& small = rig.Submit(Of("light", Prompt(1, 200, 100)));
  RunSteps(rig, 2);
  const auto& large = rig.Submit(Of("large", Prompt(2, 900, 120)));
  while (large.reply.empty()) rig.Turn();
  ASSERT_TRUE(small.ending) << "so the large one has waited, and is in credit";
  EXPECT_LE(StepsToFirstToken(rig, Of("light", Prompt(3, 300))), 300 / 32 + GetParam());
  rig.RunToIdle();
}

TEST_P(FairnessTest, LoansLeaveAnotherTenantWhatItWouldGetFromItsShareAlone) {
  options_.slots = 32;
  const auto tokens_of_light = [&](int pages, int large_requests) {
    options_.pages = pages;
    options_.max_context = pages * kTestChunk;
    EngineRig rig(options_);
    for (int i = 0; i < large_requests; ++i) rig.Submit(Of("large", Prompt(i, 700, 150)));
    std::vector<const EngineRig::Result*> light(200);
    for (int i = 0; i < 200; ++i) light[i] = &rig.Submit(Of("light", Prompt(i, 64, 64)));
    RunSteps(rig, 2000);
    size_t tokens = 0;
    for (const auto* result : light) tokens += result->reply.size();
    return tokens;
  };
  EXPECT_GE(tokens_of_light(64, 20), tokens_of_light(32, 0));
}

TEST_P(FairnessTest, ARequestBeyondItsShareGetsTurnsAmongRequestsWithinTheirs) {
  options_.pages = 32;
  EngineRig rig(options_);
  rig.Submit(Of("light", Prompt(1, 40, 20)));
  Request request = Of("large", Prompt(2, 440, 70));
  request.bypass_cache = true;  // So a preemption loses all that it has computed.
  const auto& large = rig.Submit(request);
  while (!large.ending && rig.runner.plans().size() < 5000) {
    if (rig.last.load.running + rig.last.load.waiting < 4)
      rig.Submit(Of("light", Prompt(1, 90, 20)));
    rig.Turn();
  }
  EXPECT_EQ(large.reply.size(), 70);
  EXPECT_GT(rig.runner.plans().size(), 2 * 1024) << "it took two turns, and waited for each";
}

TEST_P(FairnessTest, LongRepliesLeaveAnotherTenantsChunksAlone) {
  EngineRig rig(options_);
  rig.Run(Of("light", Prompt(1, 129, 1)));
  for (int i = 0; i < 8; ++i) rig.Submit(Of("hog", Prompt(i, 100, 300)));
  int64_t most_held = 0;
  while (!rig.engine.idle()) {
    rig.Turn();
    most_held = std::max(most_held, rig.last.load.active_tokens);
  }
  EXPECT_EQ(most_held, (64 - 8) * kTestChunk) << "all the rest was the hog's";
  EXPECT_EQ(rig.Run(Of("light", Prompt(1, 129, 1))).cached_tokens, 128);
}

TEST_P(FairnessTest, ReturningConversationsKeepNoMoreThanTheirTenantsShare) {
  EngineRig rig(options_);
  for (int seed = 0; seed < 6; ++seed) rig.Run(Of("light", Prompt(seed, 129, 1)));
  for (int seed = 0; seed < 40; ++seed) {
    Request request = Of("hog", Prompt(seed, 65, 1), 3);
    request.earlier_turns = 7;
    rig.Run(request);
  }
  // A quarter of the 64 pages: the two that were used last.
  EXPECT_EQ(rig.Run(Of("light", Prompt(5, 129, 1))).cached_tokens, 128);
  EXPECT_EQ(rig.Run(Of("light", Prompt(3, 129, 1))).cached_tokens, 0);
}

TEST_F(TiersTest, AFloodLeavesAnotherTenantItsShareOfTheHostAndOfTheDisk) {
  disk_.disk_chunks = 24;
  for (const TestTiers& tiers : {TestTiers{.host_chunks = 24}, disk_}) {
    EngineRig rig(options_, tiers);
    rig.Run(History(0, "light"));
    for (int seed = 1; seed <= 10; ++seed) rig.Run(History(seed, "hog"));
    EXPECT_EQ(rig.Run(History(9, "hog")).cached_tokens, 128);
    EXPECT_EQ(rig.Run(History(0, "light")).cached_tokens, 128);
  }
}

TEST_F(TiersTest, TheHostKeepsWhatARequestForTheWholePoolDisplaces) {
  EngineRig rig(options_, {.host_chunks = 16});
  rig.Run(History(0, "light"));
  for (int seed = 1; seed <= 3; ++seed) {
    rig.Run(Of("hog", Prompt(seed, options_.pages * kTestChunk - 1, 1)));
  }
  EXPECT_EQ(rig.Run(History(0, "light")).cached_tokens, 128);
}

TEST(SharedTierTest, ATenantsShareLapsesOnceItIsIdle) {
  const Owner early{TagOf("early")};
  const Owner late{TagOf("late")};
  SharedTier<int> tier(4, absl::Minutes(5));
  const auto put = [&](const Owner& owner, int rank, int minute) {
    tier.Hold(owner.tenant, 1);
    tier.Offer(owner.tenant, rank);
    tier.NoteUse(owner, absl::UnixEpoch() + absl::Minutes(minute));
  };
  put(early, 1, 0);
  for (int rank = 2; rank <= 5; ++rank) put(late, rank, 4);
  EXPECT_EQ(tier.Victim(), 2);
  EXPECT_EQ(tier.Protected(), 3);
  put(late, 6, 5);
  EXPECT_EQ(tier.Victim(), 1);
}

}  // namespace
}  // namespace reprise
