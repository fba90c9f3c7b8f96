// Random traffic on a cramped engine. The rig checks every pick and audits every turn.
#include <random>

#include "tests/support/temp_dir.h"
#include "tests/worker/engine/engine_rig.h"
#include "worker/draft/ngram_drafter.h"

namespace reprise {
namespace {

// What the model has beside its first page table.
enum class Tables { kNone, kWindows, kStates, kBoth };

class Chaos {
 public:
  Chaos(int seed, Tables tables)
      : tables_(tables), random_(seed), rig_(RandomOptions(), RandomTiers()) {}

  void Run() {
    while (rig_.turns < 500) {
      if (OneIn(4)) results_.push_back(&rig_.Submit(RandomRequest()));
      if (OneIn(6) && !results_.empty()) CancelARecentRequest();
      if (OneIn(150)) rig_.Purge("1").value();
      rig_.Turn();
    }
    rig_.RunToIdle();
  }

  const std::vector<const EngineRig::Result*>& results() const { return results_; }
  const EngineCounters& counters() const { return rig_.last.counters; }

 private:
  int Below(int limit) { return random_() % limit; }
  bool OneIn(int odds) { return Below(odds) == 0; }

  EngineOptions RandomOptions() {
    EngineOptions options = SmallEngine(1 + Below(2));
    options.max_context = 160;
    options.pages = 10 + Below(12);
    options.slots = 1 + Below(8);
    options.grid.keep_min = Below(40);
    options.reuse_replies = !OneIn(4);
    options.step_tokens = 1 + Below(100);
    options.mixed_step_tokens = 1 + Below(60);
    if (OneIn(2)) options.make_drafter = MakeNgramDrafter;
    if (tables_ == Tables::kWindows || tables_ == Tables::kBoth) {
      options.grid.windows = {.tables = 1 + Below(3), .window = 1 + Below(50)};
    }
    if (tables_ == Tables::kStates || tables_ == Tables::kBoth) {
      options.grid.states = {.tables = 1 + Below(4), .recent_pages = FakeRunner::kRecentPages};
      options.draft_tokens = 1 + Below(kMostDraftsWithState);
    }
    if (tables_ != Tables::kNone) {
      options.pages = options.PagesFor(options.max_context) + (OneIn(4) ? 0 : Below(40));
    }
    return options;
  }

  TestTiers RandomTiers() {
    return {.host_chunks = OneIn(2) ? 0 : 1 + Below(tables_ != Tables::kNone ? 90 : 30),
            .folder = OneIn(4) ? folder_.path() : "",
            .disk_chunks = Below(tables_ != Tables::kNone ? 120 : 40)};
  }

  Request RandomRequest() {
    Request request = Prompt(Below(3), 1 + Below(80), 1 + Below(60));
    if (OneIn(3) && !results_.empty()) {  // The next turn of an earlier conversation.
      const EngineRig::Result& turn = *results_[Below(results_.size())];
      request.prompt = turn.request.prompt;
      request.prompt.insert(request.prompt.end(), turn.reply.begin(), turn.reply.end());
      request.prompt.resize(std::min<size_t>(request.prompt.size(), 150));
    }
    const int tenant = Below(OneIn(4) ? 4 : 2);
    request.tenant = std::to_string(tenant);
    request.weight = 1 + tenant % 3;
    request.memory_only = OneIn(8);
    request.sampling.seed = Below(2);
    request.sampling.choice_index = OneIn(2) ? FakeRunner::kLoopingChoice : 0;
    request.priority = Below(3);
    request.earlier_turns = Below(3);
    request.bypass_cache = OneIn(10);
    request.warm_only = OneIn(10);
    if (OneIn(5)) request.stop_ids = {3};
    if (OneIn(5) && request.max_tokens > 2) request.generated = {7, 8};
    return request;
  }

  void CancelARecentRequest() {
    const int back = Below(std::min<int>(results_.size(), 12));
    rig_.engine.Cancel(results_.size() - 1 - back, Cancelled("gone"));
  }

  const Tables tables_;
  std::mt19937 random_;
  TempDir folder_;
  EngineRig rig_;
  std::vector<const EngineRig::Result*> results_;
};

using ChaosTest = testing::TestWithParam<Tables>;
INSTANTIATE_TEST_SUITE_P(Tables, ChaosTest,
                         testing::Values(Tables::kNone, Tables::kWindows, Tables::kStates,
                                         Tables::kBoth));

TEST_P(ChaosTest, EveryRequestEndsWithItsOwnAnswerAndNoPageIsLost) {
  std::map<std::string, int64_t> seen;
  for (int seed = 0; seed < 160; ++seed) {
    SCOPED_TRACE(seed);
    Chaos chaos(seed, GetParam());
    chaos.Run();
    ASSERT_FALSE(HasFailure());
    seen["preemptions"] += chaos.counters().preemptions;
    seen["host hits"] += chaos.counters().cached_tokens[1] / kTestChunk;
    seen["disk hits"] += chaos.counters().cached_tokens[2] / kTestChunk;
    EXPECT_EQ(chaos.counters().tiers.read_errors + chaos.counters().tiers.write_errors, 0);
    seen["kept drafts"] += chaos.counters().accepted_tokens;
    for (const EngineRig::Result* result : chaos.results()) {
      ASSERT_TRUE(result->ending);
      const Request& request = result->request;
      if (absl::IsCancelled(result->ending->status)) {
        ++seen[!result->cached_tokens  ? "cancelled waiting"
               : result->reply.empty() ? "cancelled prefilling"
                                       : "cancelled later"];
        continue;
      }
      ASSERT_OK(result->ending->status);
      seen["hits"] += result->cached_tokens > 0;
      if (request.warm_only || result->ending->stopped) continue;
      EXPECT_EQ(request.generated.size() + result->reply.size(),
                std::min<int>(request.max_tokens, 160 - request.prompt.size()));
    }
  }
  EXPECT_EQ(seen.size(), 8);
  for (const auto& [event, count] : seen) EXPECT_GT(count, 50) << event;
}

}  // namespace
}  // namespace reprise
