// Who runs when, and how requests end.
#include <atomic>
#include <cmath>
#include <functional>

#include "absl/synchronization/notification.h"
#include "tests/worker/engine/engine_rig.h"
#include "worker/engine/engine_thread.h"
#include "worker/engine/row_budget.h"

namespace reprise {
namespace {

using absl::StatusCode;
using testing::ElementsAre;

// The parameter is the pipeline's depth.
class BatchingTest : public testing::TestWithParam<int> {
 protected:
  EngineOptions options_ = SmallEngine(GetParam());
};
INSTANTIATE_TEST_SUITE_P(Depths, BatchingTest, testing::Values(1, 2));

TEST(ShareRowsTest, GivesHalfToTheFirstAndTheRestToTheShortest) {
  const auto share = [](std::vector<int> needs, int budget) {
    return ShareRows(needs, budget, 16);
  };
  EXPECT_THAT(share({1000}, 248), ElementsAre(240));
  EXPECT_THAT(share({1000, 2000}, 128), ElementsAre(128, 0));
  EXPECT_THAT(share({1000, 500, 21}, 128), ElementsAre(64, 32, 21));
  EXPECT_THAT(share({5, 7, 1000}, 128), ElementsAre(5, 7, 112));
  EXPECT_THAT(share({1000, 3}, -20), ElementsAre(16, 0));
}

TEST_P(BatchingTest, DecodingGoesOnInEveryStepOfALongPrompt) {
  EngineRig rig(options_);
  const auto& chat = rig.Submit(Prompt(1, 5, 100));
  rig.Turn();
  const auto& document = rig.Submit(Prompt(2, 400, 1));
  while (!document.ending) rig.Turn();
  EXPECT_GE(chat.reply.size(), 400 / 32);
  for (const StepPlan& plan : std::span(rig.runner.plans()).subspan(1)) {
    EXPECT_EQ(plan.sequences[0].rows, 1);
    EXPECT_LE(plan.tokens.size(), options_.mixed_step_tokens);
    if (plan.sequences.size() > 1) {
      EXPECT_EQ(plan.sequences[1].first_position % kTestChunk, 0);
    }
  }
}

TEST_P(BatchingTest, AShortTurnDoesNotWaitForALongPrompt) {
  EngineRig rig(options_);
  const auto& document = rig.Submit(Prompt(1, 500, 1));
  const auto& turn = rig.Submit(Prompt(2, 20, 1));
  rig.RunToIdle();
  EXPECT_EQ(rig.runner.plans()[0].outputs.size(), 1);
  EXPECT_EQ(rig.runner.plans().size(), 9);
  // One turn reports the admissions. With a pipeline, a step is settled a turn after its launch.
  EXPECT_EQ(turn.ended_turn, 1 + GetParam());
  EXPECT_EQ(document.ended_turn, 9 + GetParam());
}

TEST_P(BatchingTest, ALargeRequestIsNotStarvedBySmallOnes) {
  options_.pages = 32;
  EngineRig rig(options_);
  for (int i = 0; i < 4; ++i) rig.Submit(Prompt(10 + i, 40, 8));
  const auto& large = rig.Submit(Prompt(1, 480, 1));
  while (!large.ending && rig.runner.plans().size() < 100) {
    rig.Submit(Prompt(2, 40, 8));
    rig.Turn();
  }
  EXPECT_EQ(rig.runner.plans().size(), 20);
  EXPECT_LT(rig.turns, 40);
}

TEST(PipelineTest, TheNextStepIsLaunchedBeforeTheLastIsAwaited) {
  EngineRig rig(SmallEngine(2));
  const auto& result = rig.Submit(Prompt(1, 10, 20));
  rig.Turn();
  EXPECT_EQ(result.cached_tokens, 0);  // An admission is reported before its step.
  EXPECT_TRUE(rig.runner.plans().empty());
  for (rig.Turn(); !result.ending; rig.Turn()) EXPECT_EQ(rig.runner.steps_in_flight(), 1);
  ASSERT_EQ(rig.runner.plans().size(), 20);  // None is wasted past max_tokens.
  EXPECT_THAT(rig.runner.plans().back().tokens, ElementsAre(PreviousPick(0)));
}

TEST_P(BatchingTest, APriorityReordersOnlyItsOwnTenant) {
  options_.slots = 1;
  EngineRig rig(options_);
  std::vector<const EngineRig::Result*> results;
  for (const auto& [tenant, priority] :
       {std::pair{"a", 0}, {"b", -5}, {"a", 0}, {"b", -5}, {"a", 9}}) {
    Request request = Prompt(results.size(), 5);
    request.tenant = tenant;
    request.priority = priority;
    results.push_back(&rig.Submit(request));
  }
  rig.RunToIdle();
  std::ranges::sort(results, {}, &EngineRig::Result::admitted_turn);
  std::vector<RequestId> order;
  order.reserve(results.size());
  for (const auto* result : results) order.push_back(result->request.id);
  EXPECT_THAT(order, ElementsAre(4, 1, 0, 3, 2));
}

TEST_P(BatchingTest, WarmingGivesUpItsPagesAndStepsToARealRequest) {
  options_.pages = 32;
  EngineRig rig(options_);
  Request warm = Prompt(1, 480);
  warm.warm_only = true;
  const auto& warming = rig.Submit(warm);
  rig.Turn();
  EXPECT_EQ(rig.last.load.running, 0);
  const auto& real = rig.Submit(Prompt(2, 200));
  rig.RunToIdle();
  EXPECT_EQ(real.admitted_turn, 2 + GetParam());
  EXPECT_EQ(rig.last.counters.preemptions, 1);
  EXPECT_OK(warming.ending->status);
  EXPECT_GT(warming.ended_turn, real.ended_turn);
}

TEST_P(BatchingTest, CachedTokensAreThoseOfTheFirstAdmissionDespitePreemptions) {
  options_.pages = 16;
  options_.max_context = 256;
  EngineRig rig(options_);
  rig.Run(Prompt(1, 20, 1));
  std::vector<const EngineRig::Result*> results;
  for (int i = 0; i < 6; ++i) {
    Request request = Prompt(1, 20, 200);
    request.sampling.seed = i;
    results.push_back(&rig.Submit(request));
  }
  rig.RunToIdle();
  EXPECT_GE(rig.last.counters.preemptions, 3);
  for (const auto* result : results) {
    EXPECT_EQ(result->cached_tokens, 16);
    EXPECT_EQ(result->reply.size(), 200);
  }
}

TEST_P(BatchingTest, AReplyBegunElsewhereGoesOnAsItWouldHave) {
  EngineRig rig(options_);
  const auto& whole = rig.Run(Prompt(1, 20, 50));
  for (const bool bypass_cache : {true, false}) {
    Request resent = whole.request;
    resent.generated.assign(whole.reply.begin(), whole.reply.begin() + 30);
    resent.bypass_cache = bypass_cache;
    const auto& rest = rig.Run(resent);
    EXPECT_EQ(rest.reply, std::vector(whole.reply.begin() + 30, whole.reply.end()));
    EXPECT_EQ(rest.cached_tokens, bypass_cache ? 0 : 20);
  }
}

TEST_P(BatchingTest, TheContextLimitEndsAReply) {
  EngineRig rig(options_);
  const auto& result = rig.Run(Prompt(1, 509, std::numeric_limits<int>::max()));
  EXPECT_OK(result.ending->status);
  EXPECT_FALSE(result.ending->stopped);
  EXPECT_EQ(result.reply.size(), 3);
}

TEST_P(BatchingTest, CancellingStopsWorkAtOnceAndKeepsTheChunks) {
  EngineRig rig(options_);
  const auto& result = rig.Submit(Prompt(1, 40, 400));
  while (result.reply.size() < 10) rig.Turn();
  const size_t steps = rig.runner.plans().size();
  rig.engine.Cancel(0, Cancelled("gone"));
  rig.RunToIdle();
  EXPECT_EQ(rig.runner.plans().size(), steps);
  EXPECT_THAT(result.ending->status, FailsWith(StatusCode::kCancelled, "gone"));
  EXPECT_EQ(result.ending->canonical_end, 49);
  EXPECT_EQ(rig.chunks.size(), 3);
}

TEST_P(BatchingTest, APreemptedRequestThatIsCancelledNeverRunsAgain) {
  options_.pages = 16;
  options_.max_context = 256;
  EngineRig rig(options_);
  const auto& neighbour = rig.Submit(Prompt(1, 20, 200));
  const auto& preempted = rig.Submit(Prompt(2, 20, 200));
  while (rig.last.counters.preemptions == 0) rig.Turn();
  ASSERT_EQ(rig.last.load.waiting, 1);
  const size_t steps = rig.runner.plans().size();
  rig.engine.Cancel(preempted.request.id, Cancelled("gone"));
  rig.RunToIdle();
  EXPECT_THAT(preempted.ending->status, FailsWith(StatusCode::kCancelled, "gone"));
  EXPECT_EQ(neighbour.reply.size(), 200);
  for (const StepPlan& plan : std::span(rig.runner.plans()).subspan(steps)) {
    EXPECT_EQ(plan.tokens.size(), 1);
  }
}

TEST_P(BatchingTest, AFullQueueRefusesRequestsAndDropsWarmingFirst) {
  options_.slots = 1;
  options_.max_waiting = 1;
  EngineRig rig(options_);
  Request warm = Prompt(1, 40);
  warm.warm_only = true;
  const std::array results = {&rig.Submit(warm), &rig.Submit(Prompt(2, 5)),
                              &rig.Submit(Prompt(3, 5)), &rig.Submit(Prompt(4, 5))};
  rig.RunToIdle();
  EXPECT_THAT(results[0]->ending->status, FailsWith(StatusCode::kResourceExhausted, "full"));
  EXPECT_OK(results[1]->ending->status);
  EXPECT_OK(results[2]->ending->status);
  EXPECT_THAT(results[3]->ending->status, FailsWith(StatusCode::kResourceExhausted, "full"));
}

TEST_P(BatchingTest, LogitsThatAreNotFiniteFailOnlyTheirRequest) {
  EngineRig rig(options_);
  Request poisoned = Prompt(1, 10);
  poisoned.prompt.back() = FakeRunner::kPoison;
  const auto& bad = rig.Submit(poisoned);
  const auto& good = rig.Run(Prompt(2, 10));
  EXPECT_THAT(bad.ending->status, FailsWith(StatusCode::kInternal, "position 9 are not finite"));
  EXPECT_TRUE(bad.reply.empty());
  EXPECT_EQ(good.reply.size(), 4);
}

TEST_P(BatchingTest, ADeviceErrorEndsEveryRequestAsUnavailable) {
  EngineRig rig(options_);
  const auto& running = rig.Submit(Prompt(1, 10, 100));
  rig.Turn();
  rig.runner.FailFromNowOn();
  rig.RunToIdle();
  EXPECT_THAT(running.ending->status, FailsWith(StatusCode::kUnavailable, "off the bus"));
  EXPECT_EQ(rig.Run(Prompt(2, 10)).ending->status, running.ending->status);
  EXPECT_EQ(rig.last.health, running.ending->status);
}

TEST_P(BatchingTest, ABadRequestIsNamedAndNeverReachesTheDevice) {
  const std::pair<std::function<void(Request&)>, const char*> faults[] = {
      {[](Request& r) { r.prompt.clear(); }, "no tokens"},
      {[](Request& r) { r.prompt.resize(512); }, "512 tokens leaves no room"},
      {[](Request& r) { r.prompt[3] = -1; }, "prompt has token id -1"},
      {[](Request& r) { r.prompt[3] = 1000; }, "prompt has token id 1000"},
      {[](Request& r) { r.generated = {-1}; }, "generated has token id -1"},
      {[](Request& r) { r.generated = {1000}; }, "generated has token id 1000"},
      {[](Request& r) { r.stop_ids = {-1}; }, "stop_token_ids has token id -1"},
      {[](Request& r) { r.stop_ids = {1000}; }, "stop_token_ids has token id 1000"},
      {[](Request& r) { r.biases = {{-1, 0}}; }, "logit_bias has token id -1"},
      {[](Request& r) { r.biases = {{1000, 0}}; }, "logit_bias has token id 1000"},
      {[](Request& r) { r.biases = {{5, 0}, {5, 1}}; }, "5 twice"},
      {[](Request& r) { r.biases = {{5, NAN}}; }, "logit_bias is nan"},
      {[](Request& r) { r.biases.resize(1025); }, "1025 entries"},
      {[](Request& r) { r.max_tokens = 0; }, "max_tokens is 0"},
      {[](Request& r) { r.generated = {1, 2, 3, 4}; }, "max_tokens is 4"},
      {[](Request& r) { r.top_logprobs = 21; }, "top_logprobs is 21"},
      {[](Request& r) { r.sampling.temperature = -1; }, "temperature is -1"},
      {[](Request& r) { r.sampling.temperature = INFINITY; }, "temperature is inf"},
      {[](Request& r) { r.sampling.top_k = -1; }, "top_k is -1"},
      {[](Request& r) { r.sampling.top_p = NAN; }, "top_p is nan"},
      {[](Request& r) { r.sampling.min_p = 2; }, "min_p is 2"},
      {[](Request& r) { r.sampling.repetition_penalty = 0; }, "repetition_penalty is 0"},
      {[](Request& r) { r.sampling.presence_penalty = 3; }, "presence_penalty is 3"},
      {[](Request& r) { r.sampling.frequency_penalty = -3; }, "frequency_penalty is -3"},
  };
  EngineRig rig(options_);
  for (const auto& [spoil, message] : faults) {
    Request request = Prompt(1, 10);
    spoil(request);
    EXPECT_THAT(rig.Run(request).ending->status, FailsWith(StatusCode::kInvalidArgument, message));
  }
  EXPECT_TRUE(rig.runner.plans().empty());
}

TEST(EngineThreadTest, StepsDoNotWaitForTheListener) {
  const EngineOptions options = SmallEngine(2);
  FakeRunner runner(options.runner_limits());
  Engine engine(runner, FakeRunner::kTraits, "test", options);
  absl::Notification computed;
  engine.TraceKv([&](const KvTrace&) { computed.Notify(); });
  int picks = 0;
  {
    const auto listener = [&](const Report& report) {
      computed.WaitForNotification();
      for (const Update& update : report.updates) picks += update.picks.size();
    };
    EngineThread thread(engine, listener, absl::InfiniteDuration());
    thread.Post([](Engine& e) { e.Submit(Prompt(1, 10, 50)); });
    computed.WaitForNotification();
  }
  EXPECT_EQ(picks, 50);
}

TEST(EngineThreadTest, ThePulseGoesOnWhileTheEngineIsHeldUp) {
  const EngineOptions options = SmallEngine(1);
  FakeRunner runner(options.runner_limits());
  Engine engine(runner, FakeRunner::kTraits, "test", options);
  absl::Notification pulsed;
  int reports = 0;
  Status ending;
  {
    const auto listener = [&](const Report& report) {
      if (++reports == 3) pulsed.Notify();
      for (const Update& update : report.updates) {
        if (update.ending) ending = update.ending->status;
      }
    };
    EngineThread thread(engine, listener, absl::Milliseconds(1));
    thread.Post([&](Engine& e) {
      pulsed.WaitForNotification();
      e.Submit(Prompt(1, 10, 50));
      e.CancelAll(Unavailable("enough"));
    });
  }
  EXPECT_THAT(ending, FailsWith(StatusCode::kUnavailable, "enough"));
}

// Whether the watchdog fires while the engine's thread is held for `pulses`, computing or asleep.
bool HangIsReported(bool computing_is_progress, bool computes, int pulses) {
  const EngineOptions options = SmallEngine(1);
  FakeRunner runner(options.runner_limits());
  Engine engine(runner, FakeRunner::kTraits, "test", options);
  std::atomic<int> rounds = 0;
  std::atomic<bool> hung = false;
  absl::Notification released;
  int pulses_held = 0;
  const auto listener = [&](const Report&) {
    if (rounds == 0 || released.HasBeenNotified()) return;
    // However busy the machine, a computing thread gets some time in every pulse.
    for (const int seen = rounds; computes && rounds == seen;) std::this_thread::yield();
    if (++pulses_held == pulses) released.Notify();
  };
  EngineThread thread(engine, listener, absl::Milliseconds(1),
                      {absl::Milliseconds(10), computing_is_progress, [&] { hung = true; }});
  thread.Post([&](Engine&) {
    ++rounds;
    while (computes && !released.HasBeenNotified()) ++rounds;
    released.WaitForNotification();
  });
  released.WaitForNotification();
  return hung;
}

TEST(EngineThreadTest, ATurnThatDoesNotEndIsAHangUnlessTheCpuIsWorkingOnIt) {
  EXPECT_TRUE(HangIsReported(/*computing_is_progress=*/false, /*computes=*/true, 40));
  EXPECT_TRUE(HangIsReported(/*computing_is_progress=*/true, /*computes=*/false, 200));
  EXPECT_FALSE(HangIsReported(/*computing_is_progress=*/true, /*computes=*/true, 40));
}

}  // namespace
}  // namespace reprise
