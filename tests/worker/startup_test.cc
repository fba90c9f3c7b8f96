// Sizing, the self-check and the fingerprint; and that the checks catch a planted fault.
#include <map>
#include <regex>

#include "common/base/file.h"
#include "kernels/cuda/runtime/shared_memory_hint.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"
#include "tests/support/tiny_model.h"
#include "tests/worker/verify/split_fault.h"
#include "worker/app/backends.h"
#include "worker/app/worker.h"
#include "worker/engine/sizing.h"
#include "worker/verify/verifier.h"

namespace reprise {
namespace {

using absl::StatusCode;

StatusOr<LoadedModel> LoadTiny(const WorkerOptions& options, const TinyModelSpec& spec = {},
                               std::optional<SplitFault> fault = std::nullopt) {
  ASSIGN_OR_RETURN(Checkpoint checkpoint, Checkpoint::WithRandomWeights(TinyModelFiles(spec)));
  ASSIGN_OR_RETURN(auto backend, MakeBackend("cpu", std::max(options.placement.threads, 1)));
  if (fault) backend = WithSplitFault(std::move(backend), *fault);
  ASSIGN_OR_RETURN(auto model, LoadModel(*backend, checkpoint, options.model.slices));
  return LoadedModel{.checkpoint = std::move(checkpoint),
                     .backend = std::move(backend),
                     .model = std::move(model)};
}

StatusOr<std::string> Fingerprint(WorkerOptions options, const TinyModelSpec& spec = {},
                                  std::optional<SplitFault> fault = std::nullopt) {
  options.sizing.kv_cache_tokens = options.sizing.kv_cache_tokens.value_or(8192);
  ASSIGN_OR_RETURN(LoadedModel loaded, LoadTiny(options, spec, fault));
  ASSIGN_OR_RETURN(const auto worker, Worker::Start(options, std::move(loaded)));
  return worker->fingerprint();
}

TEST(ChooseRanksTest, TakesTheGpusThatTheSlicesAllowAndNamesTooFew) {
  for (const auto& [gpus, ranks] : {std::pair{0, 1}, {1, 1}, {3, 2}, {4, 4}, {8, 4}}) {
    EXPECT_EQ(*ChooseRanks({}, 4, gpus), ranks) << gpus;
  }
  EXPECT_EQ(*ChooseRanks({}, 8, 8), 8);
  EXPECT_THAT(
      ChooseRanks({.tp = 4}, 4, 3),
      FailsWith(StatusCode::kFailedPrecondition, "--tp 4 needs 4 GPUs, and this worker sees 3"));
  EXPECT_EQ(*ChooseRanks({.tp = 4}, 4, 0), 4);
  EXPECT_EQ(*ChooseRanks({.tp = 4, .share_gpu = true}, 4, 1), 4);
  EXPECT_EQ(*ChooseRanks({.tp = 4, .leader = "localhost:1"}, 4, 1), 4);
}

TEST(SharedMemoryHintTest, NamesTheSizeThatIsThereAndTheSizeToGive) {
  EXPECT_THAT(SharedMemoryHint(64 << 20), ::testing::HasSubstr("only 64 MiB: give it 1024 MiB"));
  EXPECT_EQ(SharedMemoryHint(1 << 30), "");
}

TEST(FingerprintTest, FollowsTheArithmeticAndNothingElse) {
  ASSERT_OK_AND_ASSIGN(const std::string base, Fingerprint({}));
  for (const WorkerOptions& same : std::vector<WorkerOptions>{
           {.placement = {.threads = 3},
            .sizing = {.draft = "ngram", .chunk_tokens = 16, .reuse_replies = false}},
           {.sizing =
                {.step_tokens = 1, .prefix_cache = false, .chunk_tokens = 1024, .keep_min = 5000}},
           {.sizing = {.max_context = 8, .slots = 1, .kv_cache_tokens = 64}}}) {
    EXPECT_EQ(Fingerprint(same), StatusOr<std::string>(base));
  }
  EXPECT_NE(Fingerprint({.model = {.slices = 2}}).value(), base);
  EXPECT_NE(Fingerprint({}, {.family = "qwen3"}).value(), base);
}

TEST(SelfCheckTest, SuitsAModelWhoseContextIsUnderAChunk) {
  const TinyModelSpec spec{.max_context = 40};
  EXPECT_EQ(Fingerprint({.sizing = {.chunk_tokens = 16}}, spec).value(),
            Fingerprint({}, spec).value());
}

TEST(SelfCheckTest, RefusesToServeWhenBitsDiffer) {
  for (const auto& [least_rows, most_rows, where] :
       {std::tuple{1, 1, "decoded rows"}, {100, 120, "batched rows"}, {2, 2, "batched rows"}}) {
    EXPECT_THAT(Fingerprint({}, {}, SplitFault{1, least_rows, most_rows}),
                FailsWith(StatusCode::kDataLoss, fmt::format("the self-check failed: {}", where)));
  }
}

std::map<std::string, Status> VerifyWith(const SplitFault& fault, const VerifyOptions& options) {
  const LoadedModel loaded = LoadTiny({}, {.layers = 3}, fault).value();
  std::map<std::string, Status> results;
  Verifier::Make(*loaded.model, options).value()->RunChecks([&](const CheckResult& result) {
    results[result.name] = result.outcome.status();
  });
  return results;
}

TEST(VerifyTest, LocatesASplitAtFewRowsInTheFirstRowThatDecodeWrote) {
  const TempDir dump;
  auto results =
      VerifyWith({.layer = 1, .least_rows = 1, .most_rows = 1}, {.kv_dump = dump.path()});
  EXPECT_OK(results["resume offsets"]);  // Decode has the same shape in both runs.
  EXPECT_THAT(results["batch"], FailsWith(StatusCode::kDataLoss, "layer 1"));
  EXPECT_THAT(results["drafts"], FailsWith(StatusCode::kDataLoss, "layer 1"));
  EXPECT_THAT(results["decoded rows"],
              FailsWith(StatusCode::kDataLoss,
                        "the KV row of layer 1 first differs at position 280, written by decode"));
  ASSERT_OK_AND_ASSIGN(const std::string trace, ReadFile(dump.path() / "001-other.tsv"));
  // The tokenizer's library replaces the regcomp that GoogleTest's own matchers use.
  const std::regex row("\n280\t[0-9]+\tdecode\t[0-9]+\t1\t1(\t[0-9a-f]{16}){3}\n");
  EXPECT_TRUE(std::regex_search(trace, row)) << trace;
}

TEST(VerifyTest, LocatesASplitAtManyRowsInTheFirstRowThatPrefillWrote) {
  auto results = VerifyWith({.layer = 2, .least_rows = 257, .most_rows = 4096}, {});
  EXPECT_THAT(results["resume offsets"],
              FailsWith(StatusCode::kDataLoss,
                        "the KV row of layer 2 first differs at position 0, written by prefill"));
  EXPECT_THAT(results["chunk sizes"], FailsWith(StatusCode::kDataLoss, "chunks of 16"));
}

TEST(VerifyTest, SuitsAShortContext) {
  ASSERT_OK_AND_ASSIGN(const LoadedModel loaded, LoadTiny({}, {.max_context = 128}));
  ASSERT_OK_AND_ASSIGN(const auto verifier, Verifier::Make(*loaded.model, {}));
  verifier->RunChecks([](const CheckResult& result) { EXPECT_OK(result.outcome) << result.name; });
}

// As large as Llama 3.1 8B: 128 KiB of KV for each token.
struct LargeModel : Model {
  ModelTraits traits() const override { return {.max_context = 131072}; }
  int64_t FixedBytes(const RunnerLimits&) const override { return int64_t{1} << 30; }
  int64_t PageBytes(int page_tokens) const override { return int64_t{page_tokens} << 17; }
  StatusOr<std::unique_ptr<Runner>> MakeRunner(const RunnerLimits&) override {
    return Unimplemented("it is only for sizing");
  }
};

StatusOr<EngineOptions> Size(const SizingOptions& options, bool gpu, int64_t free_gib) {
  return SizeEngine(options, LargeModel(), {gpu, gpu, free_gib << 30});
}

TEST(SizingTest, AGpuGivesWhatFitsAndAHostSomethingModest) {
  ASSERT_OK_AND_ASSIGN(const EngineOptions gpu, Size({}, true, 60));
  EXPECT_EQ(gpu.pages, (60 * 1024 - 1024 - 512) / 8);
  EXPECT_EQ(gpu.max_context, 131072);
  EXPECT_EQ(gpu.pipeline_depth, 2);
  EXPECT_LT(Size({.memory_fraction = 0.5}, true, 60)->pages, gpu.pages / 2);
  EXPECT_EQ(Size({}, false, 500)->max_context, 32768);
  EXPECT_EQ(Size({}, false, 5)->max_context, 8192);
  EXPECT_EQ(Size({.max_context = 20000}, false, 5)->pages, 313);
}

TEST(SizingTest, AStepIsWholeChunks) {
  EXPECT_EQ(Size({.step_tokens = 248}, true, 60)->step_tokens, 192);
  EXPECT_EQ(Size({.step_tokens = 248}, true, 60)->mixed_step_tokens, 192);
  EXPECT_EQ(Size({.step_tokens = 1}, true, 60)->step_tokens, 64);
}

TEST(SizingTest, AGpuTakesLongStepsWhereTheyCostThePoolLittle) {
  struct ModelWithScratch : LargeModel {  // A long step takes 528 MiB more.
    int64_t FixedBytes(const RunnerLimits& limits) const override {
      return int64_t{limits.max_rows} << 17;
    }
  };
  const auto step = [](const SizingOptions& options, int64_t free_mib) {
    return SizeEngine(options, ModelWithScratch(), {true, true, free_mib << 20})->step_tokens;
  };
  EXPECT_EQ(step({}, 60000), 8448);
  EXPECT_EQ(step({.step_tokens = 4224}, 60000), 4224);
  EXPECT_EQ(step({.max_context = 4096}, 17000), 8448);
  EXPECT_EQ(step({.max_context = 4096}, 16000), 4224) << "too large a share";
  EXPECT_EQ(step({}, 17500), 4224) << "a shorter context";
  const SizingOptions fixed_pool = {.kv_cache_tokens = 8 * 58000};
  EXPECT_EQ(step(fixed_pool, 60000), 8448);
  EXPECT_EQ(step(fixed_pool, 59200), 4224) << "no room for the driver";
  EXPECT_EQ(step(fixed_pool, 58800), 4224) << "no room at all";
  EXPECT_EQ(Size({}, false, 500)->step_tokens, 256);

  struct ModelWithWindows : LargeModel {
    ModelTraits traits() const override {
      return {.max_context = 131072, .windows = {.tables = 1, .window = 128}};
    }
  };
  EXPECT_EQ(SizeEngine({}, ModelWithWindows(), {true, true, int64_t{60} << 30})->step_tokens, 4224);
}

TEST(SizingTest, WhatCannotFitIsRefusedWithItsSizes) {
  EXPECT_THAT(Size({.kv_cache_tokens = 1 << 20}, true, 9),
              FailsWith(StatusCode::kResourceExhausted, "9216 MiB free, enough for 65536 tokens"));
  EXPECT_THAT(Size({.max_context = 131072}, true, 9),
              FailsWith(StatusCode::kResourceExhausted, "131072 tokens takes 16384 MiB"));
  EXPECT_THAT(Size({}, true, 0), FailsWith(StatusCode::kResourceExhausted, "enough for 0 tokens"));
  EXPECT_THAT(Size({.max_context = 4096, .kv_cache_tokens = 1024}, true, 9),
              FailsWith(StatusCode::kInvalidArgument, "holds only 1024"));
  EXPECT_THAT(Size({.max_context = 131073}, true, 60),
              FailsWith(StatusCode::kInvalidArgument, "the model's limit is 131072"));
}

}  // namespace
}  // namespace reprise
