#include "tests/worker/engine/engine_rig.h"
#include "worker/draft/ngram_drafter.h"

namespace reprise {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

TEST(NgramDrafterTest, GuessesWhatFollowedLastTime) {
  const auto guess = [](std::vector<TokenId> tokens) { return NgramDrafter().Propose(tokens, 3); };
  EXPECT_THAT(guess({1, 2, 3, 4, 5, 9, 1, 2}), ElementsAre(3, 4, 5));
  EXPECT_THAT(guess({1, 2, 7, 1, 2, 8, 9, 6, 1, 2}), ElementsAre(8, 9, 6));
  EXPECT_THAT(guess({5, 6, 1, 2, 7, 7, 7, 1, 2, 8, 5, 6, 1, 2}), ElementsAre(7, 7, 7));
  EXPECT_THAT(guess({1, 2, 1, 2}), ElementsAre(1, 2, 1));
  EXPECT_THAT(guess({1, 2, 3, 2}), IsEmpty());
  EXPECT_THAT(guess({1}), IsEmpty());
}

TEST(NgramDrafterTest, RemembersTheStartOfAGrowingText) {
  const std::vector<TokenId> text = Prompt(1, 300).prompt;
  std::vector<TokenId> tokens;
  NgramDrafter drafter;
  int hits = 0;
  for (int i = 0; i < 600; ++i) {
    tokens.push_back(text[i % 300]);
    hits += drafter.Propose(tokens, 1) == std::vector{text[(i + 1) % 300]};
  }
  EXPECT_GT(hits, 280);
}

// The parameter is the pipeline's depth.
class DraftsTest : public testing::TestWithParam<int> {
 protected:
  DraftsTest() {
    options_.make_drafter = [] { return std::make_unique<NgramDrafter>(); };
  }
  static Request Looping(uint64_t seed, int reply_tokens) {
    Request request = Prompt(seed, 10, reply_tokens);
    request.sampling.choice_index = FakeRunner::kLoopingChoice;
    return request;
  }

  EngineOptions options_ = SmallEngine(GetParam());
};
INSTANTIATE_TEST_SUITE_P(Depths, DraftsTest, testing::Values(1, 2));

TEST_P(DraftsTest, SaveStepsWhereTheyHitAndLeaveOnlyCanonicalRows) {
  EngineRig rig(options_);
  const auto& result = rig.Run(Looping(1, 300));
  EXPECT_EQ(result.reply.size(), 300);
  const EngineCounters counters = rig.last.counters;
  EXPECT_LT(counters.steps, 180);
  EXPECT_EQ(counters.steps + counters.accepted_tokens, 300);
  EXPECT_GT(counters.drafted_tokens, counters.accepted_tokens);

  Request next = result.request;
  next.prompt.insert(next.prompt.end(), result.reply.begin(), result.reply.end());
  next.max_tokens = 2;
  EXPECT_EQ(rig.Run(next).cached_tokens, 304);
}

TEST_P(DraftsTest, CostNoRowsWhereTheyNeverHit) {
  struct AlwaysWrong : Drafter {
    std::vector<TokenId> Propose(std::span<const TokenId>, int count) override {
      return std::vector<TokenId>(count, FakeRunner::kPoison);
    }
  };
  options_.make_drafter = [] { return std::make_unique<AlwaysWrong>(); };
  EngineRig rig(options_);
  rig.Run(Prompt(1, 10, 100));
  EXPECT_EQ(rig.last.counters.decode_rows, 99);
}

TEST_P(DraftsTest, GiveWayToLoad) {
  options_.draft_step_tokens = 8;
  EngineRig rig(options_);
  for (int i = 0; i < 8; ++i) rig.Submit(Looping(i, 20 + 10 * i));
  rig.RunToIdle();
  EXPECT_GT(rig.last.counters.drafted_tokens, 0);
  for (const StepPlan& plan : rig.runner.plans()) EXPECT_LE(plan.outputs.size(), 8);
}

TEST_P(DraftsTest, NeverRunPastAStopOrALimit) {
  for (int length = 20; length < 40; ++length) {
    EngineRig rig(options_);
    EXPECT_EQ(rig.Run(Looping(1, length)).reply.size(), length);
  }
  Request request = Looping(2, 400);
  const std::vector<Pick> picks = FakeRunner::Expected(request, 400);
  const auto stop = std::find_if(picks.begin() + 40, picks.end(),
                                 [](const Pick& pick) { return pick.token > 5; });
  request.stop_ids = {stop->token};
  EXPECT_EQ(EngineRig(options_).Run(request).reply.size(), stop - picks.begin() + 1);
}

}  // namespace
}  // namespace reprise
