// The MTP layer's cache and drafts, in bits. test_mtp.py judges their accuracy.
#include "kernels/host/thread_ranks.h"
#include "tests/support/gpu.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tiny_model.h"
#include "worker/app/backends.h"
#include "worker/draft/head_drafter.h"
#include "worker/model/layers/handed_state.h"
#include "worker/ranks/parallel_model.h"
#include "worker/verify/fingerprint.h"
#include "worker/verify/self_check.h"
#include "worker/verify/verifier.h"

namespace reprise {
namespace {

constexpr int kMostHeadDrafts = HandedState::kMostDrafts;

// On four ranks, one has no heads.
constexpr TinyModelSpec kWithMtp = {.family = kGlmFamily, .heads = 3, .mtp = true};

// Moves pages without the last part of their images: the state of their last position.
class ForgetfulRunner final : public Runner {
 public:
  explicit ForgetfulRunner(std::unique_ptr<Runner> real) : real_(std::move(real)) {}

  Status Launch(const StepPlan& plan) override { return real_->Launch(plan); }
  Status LaunchDraft(const StepPlan& plan) override { return real_->LaunchDraft(plan); }
  Status SupplyMasks(std::span<const uint32_t> masks) override { return real_->SupplyMasks(masks); }
  StatusOr<std::vector<Pick>> Await() override { return real_->Await(); }
  std::vector<OperationTime> Profile() const override { return {}; }
  StatusOr<std::vector<Bf16>> ReadKv(int layer, int page) override {
    return real_->ReadKv(layer, page);
  }
  StatusOr<std::vector<float>> ReadLogits(int output) override { return real_->ReadLogits(output); }
  StatusOr<std::vector<PageRegion>> PageRegions() const override {
    ASSIGN_OR_RETURN(std::vector<PageRegion> regions, real_->PageRegions());
    regions.pop_back();
    return regions;
  }

 private:
  std::unique_ptr<Runner> real_;
};

class ForgetfulModel final : public Model {
 public:
  explicit ForgetfulModel(Model& real) : real_(real) {}

  ModelTraits traits() const override { return real_.traits(); }
  int64_t FixedBytes(const RunnerLimits& limits) const override { return real_.FixedBytes(limits); }
  int64_t PageBytes(int page_tokens) const override { return real_.PageBytes(page_tokens); }
  StatusOr<std::unique_ptr<Runner>> MakeRunner(const RunnerLimits& limits) override {
    ASSIGN_OR_RETURN(std::unique_ptr<Runner> runner, real_.MakeRunner(limits));
    return std::make_unique<ForgetfulRunner>(std::move(runner));
  }

 private:
  Model& real_;
};

// The parameter is the device.
class MtpTest : public testing::TestWithParam<std::string_view> {
 protected:
  void SetUp() override {
    if (GetParam() == "cuda" && !MachineHasGpu()) GTEST_SKIP() << "this machine has no GPU";
    ASSERT_OK_AND_ASSIGN(backend_, MakeBackend(GetParam(), 1));
    ASSERT_OK_AND_ASSIGN(model_, MakeTinyModel(*backend_, kWithMtp));
  }

  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Model> model_;
};
INSTANTIATE_TEST_SUITE_P(Devices, MtpTest, testing::Values("cpu", "cuda"),
                         [](const auto& test) { return std::string(test.param); });

TEST_P(MtpTest, TheLayerChangesNoBitOfTheModelsOwn) {
  TinyModelSpec without = kWithMtp;
  without.mtp = false;
  ASSERT_OK_AND_ASSIGN(const auto plain, MakeTinyModel(*backend_, without));
  std::vector<Sha256Digest> digests;
  for (Model* model : {model_.get(), plain.get()}) {
    const EngineOptions options = SelfCheckOptions({.max_context = 128}, model->traits());
    ASSERT_OK_AND_ASSIGN(const auto runner, model->MakeRunner(options.runner_limits()));
    ASSERT_OK(CheckModel(*runner, model->traits(), options));
    ASSERT_OK_AND_ASSIGN(digests.emplace_back(), ProbeModel(*runner, model->traits(), options));
  }
  EXPECT_EQ(digests[0], digests[1]);
}

TEST_P(MtpTest, VerifyNoticesATierThatLosesAChunksLastState) {
  ForgetfulModel forgetful(*model_);
  ASSERT_OK_AND_ASSIGN(const auto verifier, Verifier::Make(forgetful, {}));
  std::vector<std::string> failed;
  verifier->RunChecks([&](const CheckResult& result) {
    if (result.outcome.ok()) return;
    failed.push_back(result.name);
    EXPECT_THAT(MessageOf(result.outcome.status()), testing::HasSubstr("the KV row of layer 2"));
  });
  EXPECT_THAT(failed, testing::ElementsAre("host tier", "MTP drafts"));
}

TEST(DraftLogTest, NoticesADraftFromOtherLogits) {
  DraftLog log;
  log.Note(0, 70, 1, 123);
  log.Note(0, 70, 0, 456);
  log.Note(0, 70, 1, 123);
  EXPECT_OK(log.status());
  log.Note(0, 70, 1, 124);
  EXPECT_THAT(MessageOf(log.status()), testing::HasSubstr("draft 2 after 70 tokens"));
}

// Small chunks, so that drafts often cross into the next page, on a pool that is too small.
TEST_P(MtpTest, CachesAndDraftsAreTheColdOnesUnderPreemption) {
  const ModelTraits traits = model_->traits();
  EngineOptions options{.grid = {.chunk_tokens = 16, .keep_min = 16},
                        .pages = 14,
                        .max_context = 128,
                        .slots = 4,
                        .step_tokens = 32,
                        .mixed_step_tokens = 32,
                        .pipeline_depth = 2,
                        .make_drafter = HeadDrafters(*traits.draft_head),
                        .draft_tokens = kMostHeadDrafts,
                        .draft_step_tokens = 32};
  ASSERT_OK_AND_ASSIGN(const auto runner, model_->MakeRunner(options.runner_limits()));
  std::vector<Request> requests;
  std::vector<Answer> cold;
  std::vector<std::vector<TokenId>> texts;
  for (const int length : {1, 16, 17, 33}) {
    requests.push_back(MakeProbe(length, length, 90, traits.vocabulary, ProbeSampling::kSeeded));
    ASSERT_OK_AND_ASSIGN(cold.emplace_back(),
                         Trial(*runner, traits, options).RunCold(requests.back()));
    texts.push_back(cold.back().kv.tokens);
  }

  DraftLog log;
  options.make_drafter = ErringDrafters(texts, traits.vocabulary, &log);
  Trial trial(*runner, traits, options);
  for (const Request& request : requests) ASSERT_OK(trial.RunCold(request).status());
  ASSERT_OK_AND_ASSIGN(const auto answers, trial.Run(requests, 2));
  for (size_t i = 0; i < answers.size(); ++i) EXPECT_OK(CompareAnswers(cold[i], answers[i])) << i;
  EXPECT_OK(log.status());
  EXPECT_GT(log.repeats(), 100);
  EXPECT_GT(trial.counters().preemptions, 0);
}

TEST_P(MtpTest, AllDraftsOfAStepMayBeRejected) {
  const RunnerLimits limits = {.page_tokens = 16,
                               .pages = 2,
                               .max_context = 32,
                               .max_rows = 32,
                               .max_sequences = 1,
                               .max_outputs = 8};
  ASSERT_OK_AND_ASSIGN(const auto runner, model_->MakeRunner(limits));
  const std::vector<int32_t> pages = {1, 0};
  const std::vector<TokenId> text = MakeProbe(1, 20, 1, 500, ProbeSampling::kGreedy).prompt;
  const auto run = [&](int first, std::vector<TokenId> tokens) {
    const auto rows = static_cast<int32_t>(tokens.size());
    EXPECT_OK(runner->Launch({{{first, rows, 0}}, std::move(tokens), pages}));
    EXPECT_OK(runner->Await().status());
  };
  const auto draft = [&](int length) {
    const DraftRequest request = {.tokens = std::span(text).first(length),
                                  .count = kMostHeadDrafts,
                                  .room = kMostHeadDrafts,
                                  .pages = pages};
    std::vector<uint64_t> hashes;
    const auto picks = PickWithHead(*runner, {}, {&request, 1}).value();
    for (const Pick& pick : picks.front()) hashes.push_back(pick.logits_hash);
    return hashes;
  };
  for (const int length : {3, 9, 16, 17}) {
    run(0, {text.begin(), text.begin() + length});
    const std::vector<uint64_t> expected = draft(length + 1);

    run(0, {text.begin(), text.begin() + length - 1});
    draft(length);
    std::vector<TokenId> rows(1 + kMostHeadDrafts, 7);
    rows.front() = text[length - 1];
    run(length - 1, rows);
    EXPECT_EQ(draft(length + 1), expected) << length;
    run(length - 1, rows);  // As after a late mask.
    EXPECT_EQ(draft(length + 1), expected) << length;
  }
}

TEST(MtpRanksTest, EveryCheckOfVerifyPassesOnFourRanksAndTheyDraftAsOneDoes) {
  ASSERT_OK_AND_ASSIGN(const auto backend, MakeBackend("cpu", 1));
  ASSERT_OK_AND_ASSIGN(const auto whole, MakeTinyModel(*backend, kWithMtp));
  std::vector<std::unique_ptr<Backend>> owned(4);
  std::vector<Backend*> backends;
  for (std::unique_ptr<Backend>& of_rank : owned) {
    ASSERT_OK_AND_ASSIGN(of_rank, MakeBackend("cpu", 1));
    backends.push_back(of_rank.get());
  }
  ASSERT_OK_AND_ASSIGN(
      const Checkpoint checkpoint,
      Checkpoint::WithRandomWeights(TinyModelFiles(kWithMtp), DraftHeadUse::kLoad));
  ASSERT_OK_AND_ASSIGN(const auto model, ranks::LoadOnThreads(backends, HostThreadConnector(4),
                                                              checkpoint, {.ranks = 4}));
  ASSERT_OK_AND_ASSIGN(const auto verifier, Verifier::Make(*model, {}));
  std::string last;
  verifier->RunChecks([&](const CheckResult& result) {
    EXPECT_OK(result.outcome) << result.name;
    last = result.outcome.value_or("");
  });
  EXPECT_EQ(last, "cold, batched, resumed, and restored from the host");
  EXPECT_OK(verifier->CheckTwin("ranks", *whole, "").outcome);
}

}  // namespace
}  // namespace reprise
