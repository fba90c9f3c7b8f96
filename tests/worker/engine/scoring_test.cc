// Prompts that are scored and replies that are checked. The rig checks each score's logits, and
// that none is missing or repeated.
#include <random>
#include <vector>

#include "tests/worker/engine/engine_rig.h"

namespace reprise {
namespace {

class ScoringTest : public testing::TestWithParam<int> {
 protected:
  static Request Scoring(uint64_t seed, int prompt_tokens, int from, int reply_tokens = 0) {
    Request request = Prompt(seed, prompt_tokens, reply_tokens);
    request.score_from = from;
    return request;
  }

  EngineOptions options_ = SmallEngine(GetParam());
};

INSTANTIATE_TEST_SUITE_P(Depths, ScoringTest, testing::Values(1, 2));

TEST_P(ScoringTest, ScoringTakesNoMoreStepsThanAPrefillAndMayFillTheContext) {
  EngineRig rig(options_);
  const EngineRig::Result& result = rig.Run(Scoring(1, options_.max_context, 1));
  EXPECT_OK(result.ending->status);
  EXPECT_EQ(result.scores, options_.max_context - 1);
  EXPECT_TRUE(result.reply.empty());
  EXPECT_EQ(rig.last.counters.steps, options_.max_context / options_.step_tokens);
  EXPECT_OK(rig.Run(Scoring(2, 1, 1)).ending->status);
}

TEST_P(ScoringTest, ItResumesOnlyBelowTheFirstRowThatIsScored) {
  for (const WindowTables windows : {WindowTables{}, WindowTables{.tables = 2, .window = 20}}) {
    options_.grid.windows = windows;
    options_.pages = 200;
    EngineRig rig(options_);
    EXPECT_EQ(rig.Run(Scoring(1, 200, 6 * kTestChunk + 1)).cached_tokens, 0);
    EXPECT_EQ(rig.Run(Scoring(1, 200, 6 * kTestChunk + 1)).cached_tokens, 6 * kTestChunk);
    EXPECT_EQ(rig.Run(Scoring(1, 200, 6 * kTestChunk)).cached_tokens, 5 * kTestChunk);
    const EngineRig::Result& echoed = rig.Run(Scoring(1, 200, 1, /*reply_tokens=*/5));
    EXPECT_EQ(echoed.cached_tokens, 0);
    EXPECT_EQ(echoed.reply, rig.Run(Prompt(1, 200, 5)).reply);
  }
}

TEST_P(ScoringTest, ACheckIsAPrefillThatEndsAtTheFirstPickThatDiffers) {
  EngineRig rig(options_);
  const EngineRig::Result& original = rig.Run(Prompt(1, 30, 99));
  const EngineCounters before = rig.last.counters;
  Request check = EngineRig::CheckOf(original);
  check.bypass_cache = true;
  EXPECT_EQ(rig.Run(check).reply, original.reply);
  EXPECT_EQ(rig.last.counters.decode_rows, before.decode_rows);
  EXPECT_EQ(rig.last.counters.steps - before.steps, 2);

  check.generated[40] ^= 1;
  EXPECT_EQ(rig.Run(check).reply, std::vector(original.reply.begin(), original.reply.begin() + 41));
  check.check_from = 99;
  EXPECT_TRUE(absl::IsInvalidArgument(rig.Run(check).ending->status));
}

TEST_P(ScoringTest, AnAuditGivesWayAndIsNotCounted) {
  options_.slots = 1;
  EngineRig rig(options_);
  const EngineRig::Result& original = rig.Run(Prompt(1, 300, 50));
  Request request = EngineRig::CheckOf(original);
  request.audit = request.bypass_cache = true;
  const EngineRig::Result& audit = rig.Submit(request);
  for (int turn = 0; turn < 3; ++turn) rig.Turn();
  EXPECT_EQ(rig.last.load.running, 0);
  const EngineRig::Result& real = rig.Run(Prompt(2, 100));
  EXPECT_LT(real.ended_turn, audit.ended_turn);
  EXPECT_EQ(audit.reply, original.reply);
  EXPECT_EQ(rig.last.counters.prompt_tokens, 400);
}

TEST_P(ScoringTest, ScoresAndChecksSurvivePreemption) {
  int64_t preemptions = 0;
  for (int seed = 0; seed < 6; ++seed) {
    std::mt19937 random(seed);
    options_.max_context = 256;
    options_.slots = 1 + seed / 2;
    options_.step_tokens = options_.mixed_step_tokens = kTestChunk;
    options_.grid.windows =
        seed % 2 == 0 ? WindowTables{} : WindowTables{.tables = 2, .window = 20};
    options_.pages = options_.PagesFor(options_.max_context);
    EngineRig rig(options_);
    const EngineRig::Result& original = rig.Run(Prompt(0, 20, 150));
    std::vector<const EngineRig::Result*> results;
    for (int i = 0; i < 16; ++i) {
      const int tokens = 1 + random() % 200;
      Request request = i % 4 == 0
                            ? EngineRig::CheckOf(original)
                            : Scoring(random() % 3, tokens, 1 + random() % tokens, i % 2 * 20);
      request.tenant = std::to_string(i);
      request.weight = int64_t{1} << (2 * i);  // So that it preempts those before it.
      request.bypass_cache = random() % 3 == 0;
      results.push_back(&rig.Submit(request));
      for (int turns = random() % 8; turns > 0; --turns) rig.Turn();
    }
    rig.RunToIdle();
    for (const EngineRig::Result* result : results) {
      EXPECT_OK(result->ending->status);
      EXPECT_EQ(std::ssize(result->reply), result->request.max_tokens);
    }
    preemptions += rig.last.counters.preemptions;
  }
  EXPECT_GT(preemptions, 10);
}

}  // namespace
}  // namespace reprise
