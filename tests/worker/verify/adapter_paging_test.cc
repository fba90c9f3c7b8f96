#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "tests/support/status_matchers.h"
#include "tests/support/tiny_model.h"
#include "worker/adapters/adapter_layout.h"
#include "worker/app/backends.h"
#include "worker/verify/trial.h"

namespace reprise {
namespace {

class AdapterPagingTest : public testing::Test {
 protected:
  // The device has room for the largest of the adapters, which have these ranks.
  void Load(const TinyModelSpec& spec, const std::vector<int>& ranks) {
    ASSERT_OK_AND_ASSIGN(backend_, MakeBackend("cpu", 1));
    ASSERT_OK_AND_ASSIGN(const auto checkpoint,
                         Checkpoint::WithRandomWeights(TinyModelFiles(spec)));
    ASSERT_OK_AND_ASSIGN(model_, LoadModel(*backend_, checkpoint));
    ASSERT_OK_AND_ASSIGN(const auto layout, AdapterLayout::Of(checkpoint, kDefaultSlices, 1));
    for (const int rank : ranks) {
      adapters_.push_back(layout.Pack(layout.RandomWeights(adapters_.size(), rank)));
      options_.adapter_bytes = std::max(options_.adapter_bytes, adapters_.back()->bytes());
    }
    ASSERT_OK_AND_ASSIGN(runner_, model_->MakeRunner(options_.runner_limits()));
  }

  std::vector<Request> RequestForEach(int reply_tokens) const {
    std::vector<Request> requests;
    for (const auto& adapter : adapters_) {
      requests.push_back(MakeProbe(1, 2, reply_tokens, 100, ProbeSampling::kSeeded));
      requests.back().adapter = adapter;
    }
    return requests;
  }

  // A request for each adapter, all at once. Each must get what it gets alone.
  void RunTogether(int reply_tokens, std::vector<Answer>& answers) {
    const std::vector<Request> requests = RequestForEach(reply_tokens);
    ASSERT_OK_AND_ASSIGN(answers, Trial(*runner_, model_->traits(), options_).Run(requests));
    for (size_t i = 0; i < requests.size(); ++i) {
      ASSERT_OK_AND_ASSIGN(const Answer alone,
                           Trial(*runner_, model_->traits(), options_).RunCold(requests[i]));
      EXPECT_OK(CompareAnswers(alone, answers[i]));
    }
  }

  EngineOptions options_ = {.pages = 32, .max_context = 512, .pipeline_depth = kMaxStepsInFlight};
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Model> model_;
  std::unique_ptr<Runner> runner_;
  std::vector<std::shared_ptr<const Adapter>> adapters_;
};

TEST_F(AdapterPagingTest, AdaptersThatDoNotFitTogetherTakeTurnsWithTheSameBits) {
  ASSERT_NO_FATAL_FAILURE(Load({.ffn_size = 64, .heads = 1, .kv_heads = 1}, {8, 24, 8}));
  std::vector<Answer> answers;
  ASSERT_NO_FATAL_FAILURE(RunTogether(AdapterPager::kTurn + 20, answers));
  EXPECT_EQ(answers[1].widest_step(), 1);
  for (const Answer& answer : answers) {
    EXPECT_LT(answer.kv.origins.front().step, answers[0].kv.origins.back().step);
  }
}

constexpr TinyModelSpec kLeastModel = {.layers = 1, .ffn_size = 64, .heads = 1, .kv_heads = 1};

int64_t FirstStep(const Answer& answer) { return answer.kv.origins.front().step; }
int64_t LastStep(const Answer& answer) { return answer.kv.origins.back().step; }

TEST_F(AdapterPagingTest, TurnsGoToTenantsByWeightHoweverManyAdaptersTheyHave) {
  ASSERT_NO_FATAL_FAILURE(Load(kLeastModel, {8, 8, 8}));
  std::vector<Request> requests = RequestForEach(1);
  requests[0].tenant = requests[1].tenant = "many";
  requests[2].tenant = "heavy";
  requests[2].weight = 2;
  requests[2].max_tokens = AdapterPager::kTurn + 20;
  ASSERT_OK_AND_ASSIGN(const auto answers,
                       Trial(*runner_, model_->traits(), options_).Run(requests));
  // It came last, and has two turns before the other tenant's second.
  EXPECT_LT(LastStep(answers[0]), FirstStep(answers[2]));
  EXPECT_LT(LastStep(answers[2]), FirstStep(answers[1]));
}

TEST_F(AdapterPagingTest, WorkThatGivesWayNeitherTakesNorKeepsTheRoomOfARealRequest) {
  ASSERT_NO_FATAL_FAILURE(Load(kLeastModel, {8, 8, 8}));
  std::vector<Request> requests = RequestForEach(AdapterPager::kTurn + 20);
  // Two audits, of which one has the room when the real request comes. Beside them decodes a
  // request without an adapter, so that they get no rows.
  requests.insert(requests.begin(), requests[0]);
  requests[0].adapter = nullptr;
  requests[0].max_tokens += 20;
  for (const int audit : {1, 2}) {
    requests[audit].audit = true;
    requests[audit].max_tokens = 0;
    requests[audit].score_from = 1;
  }
  Trial trial(*runner_, model_->traits(), options_);
  ASSERT_OK_AND_ASSIGN(const auto answers, trial.Run(requests, /*latecomers=*/1));
  EXPECT_LT(LastStep(answers[3]), LastStep(answers[0]));
}

TEST_F(AdapterPagingTest, ALargeAdapterArrivesInPieces) {
  ASSERT_NO_FATAL_FAILURE(Load({.layers = 1, .ffn_size = 24576}, {1, kMaxAdapterRank}));
  ASSERT_GT(options_.adapter_bytes, AdapterPager::kPieceBytes);
  std::vector<Answer> answers;
  ASSERT_NO_FATAL_FAILURE(RunTogether(1, answers));

  // The same, copied at once.
  const std::span<const std::byte> image = adapters_[1]->images[0];
  ASSERT_OK(runner_->WriteAdapters(0, {&image, 1}));
  const std::vector<TokenId>& tokens = answers[1].kv.tokens;
  ASSERT_OK(runner_->Launch({.sequences = {{.rows = 2, .adapter = 0}},
                             .tokens = {tokens[0], tokens[1]},
                             .pages = {0},
                             .outputs = {{.position = 1}}}));
  ASSERT_OK_AND_ASSIGN(const std::vector<Pick> picks, runner_->Await());
  EXPECT_EQ(picks[0].logits_hash, answers[1].picks[0].logits_hash);
}

}  // namespace
}  // namespace reprise
