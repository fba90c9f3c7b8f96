// Models whose windowed layers have page tables of their own. The fake runner fails a step that
// lacks a row of any window.
#include <algorithm>
#include <vector>

#include "tests/worker/engine/boundaries_fixture.h"

namespace reprise {
namespace {

class WindowsTest : public BoundariesTest {
 protected:
  static constexpr int kTables = 3;
  static constexpr int kWindowChunks = 2;

  WindowsTest() { options_.grid.windows = {.tables = kTables, .window = 30}; }
};

TEST_F(WindowsTest, ASequenceHoldsWindowPagesOnlyForItsWindowAndAStep) {
  EngineRig rig(options_);
  const EngineRig::Result& result = rig.Submit(Prompt(1, 900, 100));
  const int chunks = 1000 / kTestChunk + 1;
  while (!result.ending) {
    rig.Turn();
    const int step_chunks = result.reply.size() > 1 ? 2 : options_.step_tokens / kTestChunk;
    EXPECT_LE(rig.last.load.active_tokens,
              options_.TokensIn(chunks + kTables * (kWindowChunks + 1 + step_chunks)));
  }
  EXPECT_OK(result.ending->status);
  // One boundary at an interval, and two each at the ends of the prompt and of the reply.
  EXPECT_EQ(rig.chunks.size(), chunks - 1 + kTables * (kWindowChunks + 2 * (kWindowChunks + 1)));
}

TEST_F(WindowsTest, SequencesRunTogetherThatWouldNotFitWithAllTheirRows) {
  EngineRig rig(options_);
  for (const int seed : {1, 2, 3}) rig.Submit(Prompt(seed, 600, 30));
  rig.Turn();
  EXPECT_EQ(rig.last.load.running, 3);
  rig.RunToIdle();
  EXPECT_EQ(rig.last.counters.preemptions, 0);
}

TEST_F(WindowsTest, TheLongestSequenceRunsInTheLeastPool) {
  options_.pages = options_.PagesFor(options_.max_context);
  EXPECT_EQ(options_.LongestSequence(), options_.max_context);
  EngineRig rig(options_);
  EXPECT_EQ(rig.Run(Prompt(1, 900, 200)).reply.size(), 124);
}

TEST_F(WindowsTest, ATurnResumesAtTheEndOfTheLastReplyOrPrompt) {
  EngineRig rig(options_);
  const EngineRig::Result& first = rig.Run(Prompt(1, 160, 100));
  EXPECT_EQ(rig.Run(NextTurn(first)).cached_tokens, 256);
  EXPECT_EQ(rig.Run(Branch(NextTurn(first), 255, 2)).cached_tokens, 240);
  EXPECT_EQ(rig.Run(Branch(NextTurn(first), 210, 3)).cached_tokens, 160);
  EXPECT_EQ(rig.Run(first.request).cached_tokens, 144);
}

TEST_F(WindowsTest, AnEditFarBackResumesAtAFixedInterval) {
  EngineRig rig(options_);
  const Request document = Prompt(1, 900);
  rig.Run(document);
  EXPECT_EQ(rig.Run(Branch(document, 700, 2)).cached_tokens, 512);
}

TEST_F(WindowsTest, ASystemPromptIsReusedFromTheThirdChatOnEvenInABurst) {
  for (const bool burst : {false, true}) {
    EXPECT_THAT(CachedOfFiveChats(burst), testing::ElementsAre(0, 0, 192, 192, 192));
  }
}

TEST_F(WindowsTest, WindowsComeBackFromTheDiskAndGoWithTheirTenant) {
  const Request second = NextTurn(EngineRig(options_, disk_).Run(Prompt(1, 160, 100)));
  EXPECT_EQ(CachedAfterRestart(disk_, second), 256);
  EngineRig rig(options_, disk_);
  ASSERT_OK(rig.Purge(""));
  EXPECT_THAT(Files(), testing::IsEmpty());
}

TEST_F(WindowsTest, ADamagedWindowLeavesTheBoundaryBefore) {
  const Request second = NextTurn(EngineRig(options_, disk_).Run(Prompt(1, 160, 100)));
  Damage(second, 14, 2);
  EXPECT_EQ(CachedAfterRestart(disk_, second), 160);
}

TEST_F(WindowsTest, APeerGivesABoundaryOnlyWithItsWindow) {
  EngineRig peer(options_, {.host_chunks = 8});
  Request second = NextTurn(peer.Run(Prompt(1, 160, 100)));
  for (const auto& [hint, cached] : {std::pair(256, 256), {208, 0}}) {
    second.peer = From(peer, hint);
    EngineRig rig(options_, {.host_chunks = 8});
    const EngineRig::Result& result = rig.Run(second);
    EXPECT_OK(result.ending->status);
    EXPECT_EQ(result.cached_tokens, cached);
  }
}

TEST_F(WindowsTest, AWindowsImageHasNothingOfThePagesEarlierOwners) {
  options_.max_context = 64;
  options_.pages = options_.PagesFor(options_.max_context);
  EngineRig rig(options_, {.host_chunks = 8, .drafter_state = true});
  for (int seed = 0; seed < 20; ++seed) {
    const Request request = Prompt(seed, 17 + seed % 3 * kTestChunk);
    rig.Run(request);
    for (int table = 0; table <= kTables; ++table) {
      // Only the first table has a use for the drafter's section.
      const std::vector<std::byte> image = ImageOf(rig, KeyOf(request, 0, table));
      ASSERT_EQ(image.size(), 2 * PageMover::kImageAlignment);
      const auto section = std::span(image).subspan(PageMover::kImageAlignment, sizeof(uint64_t));
      EXPECT_EQ(std::ranges::count(section, std::byte{0}) == std::ssize(section), table > 0);
    }
  }
}

}  // namespace
}  // namespace reprise
