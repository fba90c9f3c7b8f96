// Models with recurrent state. The fake runner fails a step that starts from a wrong state, or
// lacks a recent row.
#include <algorithm>
#include <vector>

#include "tests/worker/engine/boundaries_fixture.h"

namespace reprise {
namespace {

class StatesTest : public BoundariesTest {
 protected:
  static constexpr int kTables = 5;

  StatesTest() { options_.grid.states = {kTables, FakeRunner::kRecentPages}; }
};

TEST_F(StatesTest, ASequenceHoldsFewStatesAndLeavesFewBehind) {
  EngineRig rig(options_);
  const EngineRig::Result& result = rig.Submit(Prompt(1, 910, 90));
  const int chunks = 1000 / kTestChunk + 1;
  while (!result.ending) {
    rig.Turn();
    EXPECT_LE(rig.last.load.active_tokens, options_.TokensIn(chunks + options_.state_span()));
  }
  EXPECT_OK(result.ending->status);
  // Three at intervals, and one each at the ends of the prompt and of the reply.
  EXPECT_EQ(rig.chunks.size(), chunks - 1 + 5 * kTables);
}

TEST_F(StatesTest, TheLongestSequenceRunsAndIsResumedInTheLeastPool) {
  options_.pages = options_.PagesFor(options_.max_context);
  EXPECT_EQ(options_.LongestSequence(), options_.max_context);
  EngineRig rig(options_);
  const EngineRig::Result& first = rig.Run(Prompt(1, 800, 150));
  Request second = NextTurn(first);
  second.max_tokens = 100;
  const EngineRig::Result& last = rig.Run(second);
  EXPECT_EQ(last.cached_tokens, 944);
  EXPECT_EQ(last.reply.size(), 1024 - 990);
}

TEST_F(StatesTest, ATurnResumesAtTheEndOfTheLastReplyOrPrompt) {
  EngineRig rig(options_);
  const EngineRig::Result& first = rig.Run(Prompt(1, 163, 100));
  EXPECT_EQ(rig.Run(NextTurn(first)).cached_tokens, 256);
  EXPECT_EQ(rig.Run(first.request).cached_tokens, 160);
  EXPECT_EQ(rig.Run(Branch(NextTurn(first), 210, 3)).cached_tokens, 160);
  // The template takes back the last tokens of its prompt.
  EXPECT_EQ(rig.Run(Branch(first.request, 159, 4)).cached_tokens, 144);
}

TEST_F(StatesTest, WithoutReuseOfRepliesATurnResumesAtTheEndOfTheLastPrompt) {
  options_.reuse_replies = false;
  EngineRig rig(options_);
  EXPECT_EQ(rig.Run(NextTurn(rig.Run(Prompt(1, 160, 100)))).cached_tokens, 160);
}

TEST_F(StatesTest, RepliesAreReusedEvenIfThePoolWasFullOfRunningSequences) {
  options_.max_context = 128;
  options_.pages = 2 * (8 + options_.grid.states.running_pages() + kTables);
  EngineRig rig(options_);
  const EngineRig::Result& first = rig.Submit(Prompt(1, 30, 90));
  rig.Submit(Prompt(2, 30, 90));
  rig.RunToIdle();
  EXPECT_EQ(rig.last.counters.preemptions, 0);
  EXPECT_EQ(rig.Run(Branch(NextTurn(first), 120, 3, 1)).cached_tokens, 112);
}

TEST_F(StatesTest, AnEditFarBackResumesAtAFixedInterval) {
  EngineRig rig(options_);
  const Request document = Prompt(1, 900);
  rig.Run(document);
  EXPECT_EQ(rig.Run(Branch(document, 700, 2)).cached_tokens, 640);
}

TEST_F(StatesTest, ASystemPromptIsReusedFromTheThirdChatOnEvenInABurst) {
  for (const bool burst : {false, true}) {
    EXPECT_THAT(CachedOfFiveChats(burst), testing::ElementsAre(0, 0, 192, 192, 192));
  }
}

TEST_F(StatesTest, StatesComeBackFromTheDiskAndGoWithTheirTenant) {
  const Request second = NextTurn(EngineRig(options_, disk_).Run(Prompt(1, 163, 100)));
  EXPECT_EQ(CachedAfterRestart(disk_, second), 256);
  EngineRig rig(options_, disk_);
  ASSERT_OK(rig.Purge(""));
  EXPECT_THAT(Files(), testing::IsEmpty());
}

TEST_F(StatesTest, StatesToBeSavedDoNotTakeAnotherTenantsCache) {
  options_.max_context = 256;
  options_.pages = 2 * options_.PagesFor(options_.max_context);
  EngineRig rig(options_);
  Request first = Prompt(1, 100, 20);
  first.tenant = "light";
  const Request second = NextTurn(rig.Run(first));
  for (int seed = 2; seed < 20; ++seed) {
    Request request = Prompt(seed, 5, 40);
    request.tenant = "heavy";
    rig.Submit(request);
  }
  rig.RunToIdle();
  EXPECT_EQ(rig.Run(second).cached_tokens, 112);
}

TEST_F(StatesTest, ADamagedStateLeavesTheOneBefore) {
  const Request second = NextTurn(EngineRig(options_, disk_).Run(Prompt(1, 163, 100)));
  Damage(second, 15, kTables);
  EXPECT_EQ(CachedAfterRestart(disk_, second), 160);
}

TEST_F(StatesTest, APeerGivesABoundaryOnlyWithItsState) {
  EngineRig peer(options_, {.host_chunks = 8});
  Request second = NextTurn(peer.Run(Prompt(1, 163, 100)));
  for (const auto& [hint, cached] : {std::pair(256, 256), {208, 0}}) {
    second.peer = From(peer, hint);
    EXPECT_EQ(CachedAfterRestart({.host_chunks = 8}, second), cached);
  }
}

}  // namespace
}  // namespace reprise
