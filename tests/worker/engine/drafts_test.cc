#include "tests/worker/engine/engine_rig.h"
#include "worker/draft/ngram_drafter.h"

namespace reprise {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

TEST(NgramDrafterTest, GuessesWhatFollowedLastTime) {
  const auto guess = [](std::vector<TokenId> tokens) { return NgramIndex().Continue(tokens, 3); };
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
  NgramIndex index;
  int hits = 0;
  for (int i = 0; i < 600; ++i) {
    tokens.push_back(text[i % 300]);
    hits += index.Continue(tokens, 1) == std::vector{text[(i + 1) % 300]};
  }
  EXPECT_GT(hits, 280);
}

struct AlwaysWrong : Drafter {
  StatusOr<std::vector<Guess>> Propose(std::span<const DraftRequest> requests) override {
    std::vector<Guess> guesses;
    for (const DraftRequest& request : requests)
      guesses.emplace_back(request.count, FakeRunner::kPoison);
    return guesses;
  }
};

// Stands in for an MTP layer that knows the reply from position `learns_at` on.
class DeviceDrafter final : public Drafter {
 public:
  struct Calls {
    int while_wrong = 0;
    int longest_guess = 0;
  };

  DeviceDrafter(Runner& runner, const Request& request, size_t learns_at, Calls& calls)
      : runner_(static_cast<FakeRunner&>(runner)),
        text_(request.prompt),
        learns_at_(learns_at),
        calls_(calls) {
    for (const Pick& pick : FakeRunner::Expected(request, request.max_tokens)) {
      text_.push_back(text_.size() < learns_at ? (pick.token + 1) % 999 : pick.token);
    }
  }

  bool runs_on_device() const override { return true; }

  StatusOr<std::vector<Guess>> Propose(std::span<const DraftRequest> requests) override {
    const DraftRequest& request = requests.front();
    EXPECT_EQ(runner_.steps_in_flight(), 0);
    EXPECT_GE(request.pages.size() * kTestChunk, request.tokens.size() - 1 + request.count);
    calls_.while_wrong += request.tokens.size() < learns_at_;
    calls_.longest_guess = std::max(calls_.longest_guess, request.count);
    const auto next = text_.begin() + std::ssize(request.tokens);
    return std::vector<Guess>{Guess(next, next + request.count)};
  }

 private:
  const FakeRunner& runner_;
  std::vector<TokenId> text_;
  const size_t learns_at_;
  Calls& calls_;
};

// The parameter is the pipeline's depth.
class DraftsTest : public testing::TestWithParam<int> {
 protected:
  DraftsTest() { options_.make_drafter = MakeNgramDrafter; }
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
  options_.make_drafter = [](Runner&) { return std::make_unique<AlwaysWrong>(); };
  EngineRig rig(options_);
  rig.Run(Prompt(1, 10, 100));
  EXPECT_EQ(rig.last.counters.decode_rows, 99);
}

TEST_P(DraftsTest, FromTheDeviceAreRareWhileTheyMissAndLongOnceTheyHit) {
  const Request request = Prompt(1, 10, 400);
  DeviceDrafter::Calls calls;
  options_.make_drafter = [&](Runner& runner) {
    return std::make_unique<DeviceDrafter>(runner, request, 170, calls);
  };
  EngineRig rig(options_);
  EXPECT_EQ(rig.Run(request).reply.size(), 400);
  const EngineCounters counters = rig.last.counters;
  EXPECT_LT(calls.while_wrong, 160 / 6);
  EXPECT_EQ(calls.longest_guess, options_.draft_tokens);
  EXPECT_GT(counters.accepted_tokens, 140);
  EXPECT_LT(counters.drafted_tokens - counters.accepted_tokens, 10);
}

TEST_P(DraftsTest, ThatFailOnTheDeviceFailTheWorker) {
  struct Failing : Drafter {
    StatusOr<std::vector<Guess>> Propose(std::span<const DraftRequest>) override {
      return Internal("the card fell off the bus");
    }
  };
  options_.make_drafter = [](Runner&) { return std::make_unique<Failing>(); };
  EngineRig rig(options_);
  EXPECT_TRUE(absl::IsUnavailable(rig.Run(Prompt(1, 10, 20)).ending->status));
  EXPECT_THAT(MessageOf(rig.last.health), testing::HasSubstr("off the bus"));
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
