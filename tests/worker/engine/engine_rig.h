#pragma once

#include <future>
#include <map>
#include <set>
#include <vector>

#include "tests/support/status_matchers.h"
#include "tests/worker/engine/fake_runner.h"
#include "worker/engine/engine.h"
#include "worker/verify/trial.h"

namespace reprise {

inline constexpr int kTestChunk = 16;

inline EngineOptions SmallEngine(int pipeline_depth) {
  return {.grid = {.chunk_tokens = kTestChunk, .keep_min = kTestChunk},
          .pages = 64,
          .max_context = 512,
          .slots = 8,
          .step_tokens = 64,
          .mixed_step_tokens = 40,
          .pipeline_depth = pipeline_depth};
}

// Prompts with one seed are prefixes of each other.
inline Request Prompt(uint64_t seed, int prompt_tokens, int reply_tokens = 4) {
  return MakeProbe(seed, prompt_tokens, reply_tokens, FakeRunner::kPoison, ProbeSampling::kSeeded);
}

struct TestTiers {
  int host_chunks = 0;
  std::filesystem::path folder;
  int disk_chunks = 1000;
  std::string fingerprint = "test";
  bool drafter_state = false;
};

// An engine on a FakeRunner. Every turn is audited, and every pick is checked against the fake's
// own definition, so a test states only what is particular to it.
class EngineRig {
 public:
  struct Result {
    Request request;
    std::optional<int> cached_tokens;
    int scores = 0;
    std::vector<TokenId> reply;  // Of a check, from `check_from` on.
    std::optional<Ending> ending;
    int admitted_turn = 0;
    int ended_turn = 0;
  };

  explicit EngineRig(const EngineOptions& options, const TestTiers& tiers = {})
      : runner(options.runner_limits(), tiers.drafter_state, options.grid),
        engine(runner, runner.traits(), tiers.fingerprint, options, OpenTiers(tiers)) {}

  const Result& Submit(Request request) {
    request.id = results_.size();
    engine.Submit(request);
    return results_[request.id] = Result{.request = request};
  }

  void Turn() {
    last = engine.Turn();
    ++turns;
    for (const CacheChange& change : last.cache_changes) {
      auto& tier = *std::array{&chunks, &host_chunks, &disk_chunks}[static_cast<int>(change.tier)];
      EXPECT_TRUE(change.stored ? tier.insert(change.key).second : tier.erase(change.key) == 1);
    }
    for (const Update& update : last.updates) Apply(update, results_.at(update.id));
    EXPECT_OK(engine.Audit());
  }

  void RunToIdle() {
    for (const int start = turns; !engine.idle();) {
      Turn();
      ASSERT_LT(turns - start, 100000) << "the engine makes no progress";
    }
    EXPECT_EQ(last.load, EngineLoad{});
  }

  const Result& Run(const Request& request) {
    const Result& result = Submit(request);
    RunToIdle();
    return result;
  }

  StatusOr<int> Purge(std::string_view tenant) {
    const auto dropped = std::make_shared<std::promise<StatusOr<int>>>();
    engine.Purge({TagOf(tenant)},
                 [dropped](const StatusOr<int>& result) { dropped->set_value(result); });
    return dropped->get_future().get();
  }

  // The request that checks a result's reply.
  static Request CheckOf(const Result& result) {
    Request request = result.request;
    request.generated = result.reply;
    request.max_tokens = result.reply.size();
    request.check_from = 0;
    return request;
  }

  FakeRunner runner;
  std::unique_ptr<ChunkFolder> folder;
  Engine engine;
  Report last;
  int turns = 0;
  // What a watcher of the changes believes is in each tier.
  std::set<ChunkKey> chunks;
  std::set<ChunkKey> host_chunks;
  std::set<ChunkKey> disk_chunks;

 private:
  std::unique_ptr<LowerTiers> OpenTiers(const TestTiers& tiers) {
    if (tiers.host_chunks == 0 && tiers.folder.empty()) return nullptr;
    PageMover mover = PageMover::Make(runner.PageRegions().value()).value();
    const ChunkKind kind = {tiers.fingerprint, kTestChunk, mover.image()};
    if (!tiers.folder.empty()) folder = ChunkFolder::Open(tiers.folder, kind).value();
    return LowerTiers::Make(
               std::move(mover),
               {.host_bytes = tiers.host_chunks * kind.image.bytes(),
                .folder = folder.get(),
                .disk_bytes = folder ? tiers.disk_chunks * folder->FileOf({}).bytes : 0,
                .staging_bytes = 0})
        .value();
  }

  void Apply(const Update& update, Result& result) const {
    ASSERT_FALSE(result.ending) << "an update came after the ending";
    if (update.cached_tokens) {
      ASSERT_FALSE(result.cached_tokens) << "admitted twice";
      result.cached_tokens = update.cached_tokens;
      result.admitted_turn = turns;
    }
    for (const Pick& pick : update.picks) {
      Request so_far = result.request;
      if (const int index = so_far.score_from + result.scores;
          index > 0 && index < std::ssize(so_far.prompt)) {
        ASSERT_EQ(pick.token, so_far.prompt[index]);
        so_far.prompt.resize(index);
        so_far.generated.clear();
        ASSERT_EQ(pick.logits_hash, FakeRunner::Expected(so_far, 1).back().logits_hash);
        ++result.scores;
        continue;
      }
      if (so_far.check_from) so_far.generated.resize(*so_far.check_from);
      so_far.generated.insert(so_far.generated.end(), result.reply.begin(), result.reply.end());
      const Pick expected = FakeRunner::Expected(so_far, 1).back();
      ASSERT_EQ(pick.logits_hash, expected.logits_hash) << "request " << update.id;
      ASSERT_TRUE(pick.token == expected.token || !so_far.constraint.empty());
      result.reply.push_back(pick.token);
    }
    const Request& request = result.request;
    if (update.ending && update.ending->status.ok() && request.score_from > 0) {
      ASSERT_EQ(request.score_from + result.scores, std::ssize(request.prompt));
    }
    result.ending = update.ending;
    result.ended_turn = turns;
  }

  std::map<RequestId, Result> results_;
};

}  // namespace reprise
