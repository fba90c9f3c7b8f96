// Trained drafters' caches and drafts, in bits. test_drafters.py judges their accuracy.
#include <fstream>

#include "kernels/host/thread_ranks.h"
#include "tests/support/gpu.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"
#include "tests/support/tiny_model.h"
#include "worker/app/backends.h"
#include "worker/draft/head_drafter.h"
#include "worker/ranks/parallel_model.h"
#include "worker/verify/fingerprint.h"
#include "worker/verify/self_check.h"
#include "worker/verify/verifier.h"

namespace reprise {
namespace {

constexpr std::string_view kEagleMembers = R"("architectures": ["LlamaForCausalLMEagle3"],
  "num_hidden_layers": 1, "draft_vocab_size": 120, "eagle_aux_hidden_state_layer_ids": [0, 1])";
// It taps the last layer, and its block is shorter than the default number of drafts.
constexpr std::string_view kDflashMembers = R"("architectures": ["DFlashDraftModel"],
  "num_hidden_layers": 2, "block_size": 4, "layer_types": ["sliding_attention", "full_attention"],
  "sliding_window": 30, "dflash_config": {"mask_token_id": 499, "target_layer_ids": [0, 1]})";

// The drafter's rows of KV are wider than the model's.
StatusOr<Checkpoint> WithDrafter(std::string_view members, const TinyModelSpec& model = {}) {
  const TempDir folder;
  std::ofstream(folder.path() / "config.json") << R"({"hidden_size": 64, "intermediate_size": 128,
    "num_attention_heads": 4, "num_key_value_heads": 4, "head_dim": 64, "vocab_size": 500, )"
                                               << members << "}";
  ASSIGN_OR_RETURN(Checkpoint checkpoint, Checkpoint::WithRandomWeights(TinyModelFiles(model)));
  RETURN_IF_ERROR(checkpoint.UseDrafter(folder.path()));
  return checkpoint;
}

void ExpectEveryCheckPasses(Verifier& verifier) {
  std::string last;
  verifier.RunChecks([&](const CheckResult& result) {
    EXPECT_OK(result.outcome) << result.name;
    last = result.name;
  });
  EXPECT_EQ(last, "trained drafts");
}

// Writes down when steps are launched and awaited: `d` for the head's, `M` for the model's, and
// `.`.
class WatchedRunner final : public Runner {
 public:
  explicit WatchedRunner(Runner& real) : real_(real) {}

  Status Launch(const StepPlan& plan) override { return Note('M'), real_.Launch(plan); }
  Status LaunchDraft(const StepPlan& plan) override { return Note('d'), real_.LaunchDraft(plan); }
  StatusOr<std::vector<Pick>> Await() override { return Note('.'), real_.Await(); }
  Status SupplyMasks(std::span<const uint32_t> masks) override { return real_.SupplyMasks(masks); }
  std::vector<OperationTime> Profile() const override { return {}; }
  StatusOr<std::vector<Bf16>> ReadKv(int layer, int page) override {
    return real_.ReadKv(layer, page);
  }
  StatusOr<std::vector<float>> ReadLogits(int output) override { return real_.ReadLogits(output); }
  StatusOr<std::vector<PageRegion>> PageRegions() const override { return real_.PageRegions(); }

  const std::string& calls() const { return calls_; }

 private:
  void Note(char call) { calls_ += call; }

  Runner& real_;
  std::string calls_;
};

// The parameters are the drafter's config and the device.
class TrainedDrafterTest
    : public testing::TestWithParam<std::tuple<std::string_view, std::string_view>> {
 protected:
  void SetUp() override {
    if (device() == "cuda" && !MachineHasGpu()) GTEST_SKIP() << "this machine has no GPU";
    ASSERT_OK_AND_ASSIGN(backend_, MakeBackend(device(), 1));
    ASSERT_OK_AND_ASSIGN(checkpoint_, WithDrafter(members()));
    ASSERT_OK_AND_ASSIGN(model_, LoadModel(*backend_, *checkpoint_));
  }

  static std::string_view members() { return std::get<0>(GetParam()); }
  static std::string_view device() { return std::get<1>(GetParam()); }

  std::unique_ptr<Backend> backend_;
  std::optional<Checkpoint> checkpoint_;
  std::unique_ptr<Model> model_;
};
INSTANTIATE_TEST_SUITE_P(Kinds, TrainedDrafterTest,
                         testing::Combine(testing::Values(kEagleMembers, kDflashMembers),
                                          testing::Values("cpu", "cuda")),
                         [](const auto& test) {
                           const bool is_eagle = std::get<0>(test.param) == kEagleMembers;
                           return fmt::format("{}_{}", is_eagle ? "eagle" : "dflash",
                                              std::get<1>(test.param));
                         });

TEST_P(TrainedDrafterTest, ChangesNoBitOfTheModelsOwn) {
  ASSERT_OK_AND_ASSIGN(const Checkpoint alone, Checkpoint::WithRandomWeights(TinyModelFiles()));
  EXPECT_EQ(alone.content_hash(), checkpoint_->content_hash());
  ASSERT_OK_AND_ASSIGN(const auto plain, LoadModel(*backend_, alone));
  EXPECT_EQ(plain->traits().shapes.attention, model_->traits().shapes.attention);
  std::vector<Sha256Digest> digests;
  for (Model* model : {model_.get(), plain.get()}) {
    const EngineOptions options = SelfCheckOptions({.max_context = 128}, model->traits());
    ASSERT_OK_AND_ASSIGN(const auto runner, model->MakeRunner(options.runner_limits()));
    ASSERT_OK(CheckModel(*runner, model->traits(), options));
    ASSERT_OK_AND_ASSIGN(digests.emplace_back(), ProbeModel(*runner, model->traits(), options));
  }
  EXPECT_EQ(digests[0], digests[1]);
}

TEST_P(TrainedDrafterTest, PassesVerifyBesideWindowsAndInAnFp8Cache) {
  ASSERT_OK_AND_ASSIGN(
      Checkpoint checkpoint,
      WithDrafter(members(), {.family = device() == "cpu" ? kGemmaFamily : "llama"}));
  checkpoint.UseFp8Kv();
  ASSERT_OK_AND_ASSIGN(const auto model, LoadModel(*backend_, checkpoint));
  ASSERT_OK_AND_ASSIGN(const auto verifier, Verifier::Make(*model, {}));
  ExpectEveryCheckPasses(*verifier);
}

TEST_P(TrainedDrafterTest, DraftsOnFourRanksAsOnOne) {
  if (device() != "cpu") GTEST_SKIP() << "test_drafters.py runs ranks on a GPU";
  std::vector<std::unique_ptr<Backend>> owned(4);
  std::vector<Backend*> backends;
  for (std::unique_ptr<Backend>& of_rank : owned) {
    ASSERT_OK_AND_ASSIGN(of_rank, MakeBackend("cpu", 1));
    backends.push_back(of_rank.get());
  }
  ASSERT_OK_AND_ASSIGN(const auto split, ranks::LoadOnThreads(backends, HostThreadConnector(4),
                                                              *checkpoint_, {.ranks = 4}));
  ASSERT_OK_AND_ASSIGN(const auto verifier, Verifier::Make(*model_, {}));
  ExpectEveryCheckPasses(*verifier);
  EXPECT_OK(verifier->CheckTwin("ranks", *split, "").outcome);
}

TEST_P(TrainedDrafterTest, TheModelsStepIsLaunchedWhileTheHeadStillRuns) {
  const ModelTraits traits = model_->traits();
  const EngineOptions options{.grid = traits.Grid(16),
                              .pages = 4,
                              .max_context = 64,
                              .slots = 1,
                              .pipeline_depth = 2,
                              .make_drafter = HeadDrafters(*traits.draft_head),
                              .draft_tokens = 3,
                              .least_draft_chance = 0};
  ASSERT_OK_AND_ASSIGN(const auto runner, model_->MakeRunner(options.runner_limits()));
  WatchedRunner watched(*runner);
  Trial trial(watched, traits, options);
  ASSERT_OK(trial.Run(MakeProbe(1, 10, 20, traits.vocabulary, ProbeSampling::kSeeded)).status());
  const std::string round = traits.draft_head->block ? "dM.." : "dd.d.M..";
  EXPECT_THAT(watched.calls(), testing::StartsWith("M." + round + round));
}

}  // namespace
}  // namespace reprise
