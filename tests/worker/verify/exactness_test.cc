// The promise, on tiny models of each family and on every device that is present.
#include <random>
#include <tuple>

#include "tests/support/gpu.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tiny_model.h"
#include "worker/app/backends.h"
#include "worker/draft/ngram_drafter.h"
#include "worker/verify/attention_check.h"
#include "worker/verify/verifier.h"

namespace reprise {
namespace {

// The parameters are the device and the family.
class ExactnessTest
    : public testing::TestWithParam<std::tuple<std::string_view, std::string_view>> {
 protected:
  void SetUp() override {
    const auto [device, family] = GetParam();
    if (device == "cuda" && !MachineHasGpu()) GTEST_SKIP() << "this machine has no GPU";
    ASSERT_OK_AND_ASSIGN(backend_, MakeBackend(device, 1));
    ASSERT_OK_AND_ASSIGN(model_, MakeTinyModel(*backend_, {.family = family}));
    traits_ = model_->traits();
  }

  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Model> model_;
  ModelTraits traits_;
};

const auto kDevices = testing::Values("cpu", "cuda");
const auto kCaseName = [](const auto& test) {
  return fmt::format("{}_{}", std::get<0>(test.param), std::get<1>(test.param));
};
INSTANTIATE_TEST_SUITE_P(Dense, ExactnessTest,
                         testing::Combine(kDevices, testing::ValuesIn(kModelFamilies)), kCaseName);
INSTANTIATE_TEST_SUITE_P(Experts, ExactnessTest,
                         testing::Combine(kDevices, testing::ValuesIn(kExpertFamilies)), kCaseName);

TEST_P(ExactnessTest, EveryCheckOfVerifyPasses) {
  EXPECT_OK(CheckAttention(*backend_, traits_.shapes, 64));
  ASSERT_OK_AND_ASSIGN(const auto verifier, Verifier::Make(*model_, {.long_prompt_tokens = 600}));
  const auto expect_pass = [](const CheckResult& result) {
    EXPECT_OK(result.outcome) << result.name;
    EXPECT_GE(result.comparisons, 2) << result.name;
  };
  verifier->RunChecks(expect_pass);

  const auto [device, family] = GetParam();
  ASSERT_OK_AND_ASSIGN(const auto other_backend, MakeBackend(device, 3));
  ASSERT_OK_AND_ASSIGN(const auto twin, MakeTinyModel(*other_backend, {.family = family}));
  expect_pass(verifier->CheckTwin("threads", *twin, ""));
}

// The parameter is the device.
using ExpertExactnessTest = testing::TestWithParam<std::string_view>;
INSTANTIATE_TEST_SUITE_P(Devices, ExpertExactnessTest, testing::Values("cpu", "cuda"),
                         [](const auto& test) { return std::string(test.param); });

TEST_P(ExpertExactnessTest, EveryCheckOfVerifyPasses) {
  if (GetParam() == "cuda" && !MachineHasGpu()) GTEST_SKIP() << "this machine has no GPU";
  ASSERT_OK_AND_ASSIGN(const auto backend, MakeBackend(GetParam(), 2));
  for (const TinyModelSpec& spec : {
           TinyModelSpec{.family = kGlmFamily, .layers = 4, .heads = 3},
           {.family = kGlmFamily, .heads = 3, .quantization = WeightFormat::kNvfp4, .mtp = true},
           {.family = kQwenMoeFamily,
            .layers = 3,
            .head_dim = 128,
            .quantization = WeightFormat::kFp8},
       }) {
    SCOPED_TRACE(fmt::format("{}, {} layers", spec.family, spec.layers));
    ASSERT_OK_AND_ASSIGN(const auto model, MakeTinyModel(*backend, spec));
    EXPECT_OK(CheckAttention(*backend, model->traits().shapes, 64));
    ASSERT_OK_AND_ASSIGN(const auto verifier, Verifier::Make(*model, {}));
    verifier->RunChecks([](const CheckResult& result) {
      EXPECT_OK(result.outcome) << result.name;
      EXPECT_GE(result.comparisons, 2) << result.name;
    });
  }
}

TEST_P(ExactnessTest, ALongPromptIsTheSameInAnyCompanyAndWhenDecodeWritesIt) {
  EngineOptions options{.pages = 128, .max_context = 1600, .slots = 32, .step_tokens = 1024};
  ASSERT_OK_AND_ASSIGN(const auto runner, model_->MakeRunner(options.runner_limits()));
  for (const ProbeSampling sampling : {ProbeSampling::kGreedy, ProbeSampling::kSeeded}) {
    const Request decoding = MakeProbe(1, 1, 1500, traits_.vocabulary, sampling);
    ASSERT_OK_AND_ASSIGN(const Answer decoded, Trial(*runner, traits_, options).Run(decoding));
    ASSERT_TRUE(decoded.kv.origins[1].decoded);

    std::vector<Request> crowd;
    crowd.reserve(32);
    for (int i = 0; i < 31; ++i) {
      crowd.push_back(MakeProbe(10 + i, 1 + i, 60, traits_.vocabulary, sampling));
    }
    crowd.push_back(Resent(decoding, decoded));
    for (const int budget : {64, 248, 1024}) {
      options.step_tokens = options.mixed_step_tokens = budget;
      ASSERT_OK_AND_ASSIGN(const auto answers, Trial(*runner, traits_, options).Run(crowd, 1));
      EXPECT_EQ(answers.back().widest_step(), 32) << budget;
      EXPECT_FALSE(answers.back().kv.origins[1000].decoded);
      EXPECT_OK(CompareAnswers(decoded, answers.back())) << budget;
    }
  }
}

// Conversations that share prefixes and return, on a pool too small for them.
TEST_P(ExactnessTest, RandomSchedulesGiveTheColdAnswers) {
  const EngineOptions plain{.pages = 8, .max_context = 512, .slots = 1};
  ASSERT_OK_AND_ASSIGN(const auto plain_runner, model_->MakeRunner(plain.runner_limits()));
  Trial reference(*plain_runner, traits_, plain);
  for (int seed = 0; seed < 3; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto between = [&](int least, int most) -> int {
      return least + random() % (most - least + 1);
    };
    EngineOptions options{.grid = {.chunk_tokens = 16 << seed, .keep_min = 0},
                          .pages = 512 / (16 << seed),
                          .max_context = 512,
                          .slots = between(6, 12),
                          .step_tokens = between(16, 300),
                          .mixed_step_tokens = between(16, 150),
                          .pipeline_depth = 2 - seed % 2};
    if (seed != 1) options.make_drafter = MakeNgramDrafter;
    ASSERT_OK_AND_ASSIGN(const auto runner, model_->MakeRunner(options.runner_limits()));
    Trial trial(*runner, traits_, options);

    std::vector<Request> requests(12);
    for (Request& request : requests) {
      request = MakeProbe(between(0, 2), between(1, 100), between(90, 200), traits_.vocabulary,
                          between(0, 1) == 0 ? ProbeSampling::kGreedy : ProbeSampling::kSeeded);
      request.sampling.seed = random();
    }
    int hits = 0;
    int widest = 0;
    for (int turn = 0; turn < 2; ++turn) {
      ASSERT_OK_AND_ASSIGN(const auto answers, trial.Run(requests, between(1, 11)));
      for (size_t i = 0; i < requests.size(); ++i) {
        ASSERT_OK_AND_ASSIGN(const Answer cold, reference.RunCold(requests[i]));
        EXPECT_OK(CompareAnswers(cold, answers[i])) << "turn " << turn << ", request " << i;
        hits += answers[i].cached_tokens > 0;
        widest = std::max(widest, answers[i].widest_step());
        requests[i].prompt = answers[i].kv.tokens;
      }
    }
    EXPECT_GT(hits, 0);
    EXPECT_GE(widest, 3);
    EXPECT_GT(trial.counters().preemptions, 0);
  }
}

}  // namespace
}  // namespace reprise
