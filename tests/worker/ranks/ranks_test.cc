// Ranks as threads on the CPU. tests/e2e/test_tensor_parallel.py has them as processes.
#include <atomic>

#include "absl/time/clock.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/host/thread_ranks.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tiny_model.h"
#include "worker/ranks/parallel_model.h"

namespace reprise::ranks {
namespace {

using enum absl::StatusCode;

constexpr RunnerLimits kLimits = {.page_tokens = 16,
                                  .pages = 8,
                                  .max_context = 128,
                                  .max_rows = 67,
                                  .max_sequences = 1,
                                  .max_outputs = 67};

// Rows from `first` on, of which the last `outputs` are sampled.
StepPlan PlanOf(int first, int rows, int outputs) {
  StepPlan plan{.sequences = {{first, rows, 0}}, .pages = {5, 2, 7, 0, 1, 3, 4, 6}};
  for (int position = first; position < first + rows; ++position) {
    plan.tokens.push_back(position * 37 % 500);
    if (position < first + rows - outputs) continue;
    plan.outputs.push_back(
        {.position = position, .sampling = {.temperature = 1, .repetition_penalty = 1.5}});
  }
  return plan;
}

// All that steps of every kind leave to be seen, as bytes.
StatusOr<std::string> Transcript(Model& model) {
  StepPlan from_pick = PlanOf(106, 1, 1);
  from_pick.tokens = {PreviousPick(1)};
  ASSIGN_OR_RETURN(const std::unique_ptr<Runner> runner, model.MakeRunner(kLimits));
  std::string seen;
  // Many rows and no outputs, many rows and outputs, many rows and few outputs, and few rows.
  for (const StepPlan& plan :
       {PlanOf(0, 33, 0), PlanOf(33, 67, 67), PlanOf(65, 38, 1), PlanOf(103, 3, 2), from_pick}) {
    RETURN_IF_ERROR(runner->Launch(plan));
    ASSIGN_OR_RETURN(const std::vector<Pick> picks, runner->Await());
    for (int output = 0; output < std::ssize(picks); ++output) {
      ASSIGN_OR_RETURN(const std::vector<float> logits, runner->ReadLogits(output));
      seen += Pack(picks[output].token, picks[output].logits_hash, logits);
    }
  }
  for (int layer = 0; layer < model.traits().layers; ++layer) {
    for (int page = 0; page < kLimits.pages; ++page) {
      ASSIGN_OR_RETURN(const std::vector<Bf16> rows, runner->ReadKv(layer, page));
      seen += Pack(rows);
    }
  }
  return seen;
}

// Lets a test see each transfer of each rank, and decide what becomes of it.
using Tap = std::function<void(Communicator& real, Transfer)>;

class TappedCommunicator final : public Communicator {
 public:
  TappedCommunicator(std::unique_ptr<Communicator> real, Tap tap)
      : Communicator(real->rank(), real->ranks()), real_(std::move(real)), tap_(std::move(tap)) {}

  void Run(const Transfer& transfer) override {
    tap_ ? tap_(*real_, transfer) : real_->Run(transfer);
  }

 private:
  std::unique_ptr<Communicator> real_;
  Tap tap_;
};

class RanksTest : public ::testing::Test {
 protected:
  StatusOr<std::unique_ptr<Model>> Load(const TinyModelSpec& spec, const GroupOptions& options,
                                        const Tap& tap = nullptr) {
    const Connector real = HostThreadConnector(options.ranks);
    const Connector tapped = [real, tap](Backend& backend, int rank, Alarm& alarm) {
      return std::make_unique<TappedCommunicator>(*real(backend, rank, alarm), tap);
    };
    ASSIGN_OR_RETURN(const Checkpoint checkpoint,
                     Checkpoint::WithRandomWeights(TinyModelFiles(spec)));
    return LoadOnThreads(std::vector(options.ranks, backend_.get()), tapped, checkpoint, options);
  }

  void ExpectEqualBits(const TinyModelSpec& spec, int slices, std::initializer_list<int> counts) {
    ASSERT_OK_AND_ASSIGN(const auto whole, MakeTinyModel(*backend_, spec, slices));
    ASSERT_OK_AND_ASSIGN(const std::string expected, Transcript(*whole));
    for (const int ranks : counts) {
      ASSERT_OK_AND_ASSIGN(const auto model, Load(spec, {ranks, slices}));
      ASSERT_OK_AND_ASSIGN(const std::string seen, Transcript(*model));
      EXPECT_TRUE(seen == expected) << spec.family << " on " << ranks << " ranks";
    }
  }

  // Runs one step on two ranks, of which rank 1 hands its `nth` transfer to `fault`.
  Status StepWithFault(int nth, const Tap& fault, absl::Duration timeout = absl::Minutes(5)) {
    int transfers = 0;
    const Tap tap = [&](Communicator& real, Transfer transfer) {
      real.rank() == 1 && ++transfers == nth ? fault(real, transfer) : real.Run(transfer);
    };
    ASSIGN_OR_RETURN(const auto model, Load({}, {.ranks = 2, .timeout = timeout}, tap));
    ASSIGN_OR_RETURN(const auto runner, model->MakeRunner(kLimits));
    Status status = runner->Launch(PlanOf(0, 3, 1));
    status.Update(runner->Await().status());
    EXPECT_EQ(model->health(), status);
    EXPECT_EQ(runner->Launch(PlanOf(0, 3, 1)), status);
    return status;
  }

  std::unique_ptr<Backend> backend_ = *MakeCpuBackend({.threads = 1});
};

// On four ranks, one has no heads and no columns of the FFN.
TEST_F(RanksTest, EachFamilyHasTheBitsOfOneRank) {
  for (const std::string_view family : kModelFamilies) {
    ExpectEqualBits({.family = family, .head_dim = 16}, 4, {2, 4});
  }
}

// On four ranks, some have no heads, or no columns of the experts. With heads of 64, whether a rank
// keeps its attention output in FP8 or widens it differs from rank to rank.
TEST_F(RanksTest, ExpertsLatentsAndQuantisedWeightsHaveTheBitsOfOneRank) {
  for (const std::string_view family : kExpertFamilies) {
    for (const auto format : {WeightFormat::kBf16, WeightFormat::kFp8, WeightFormat::kNvfp4}) {
      ExpectEqualBits({.family = family, .layers = 4, .heads = 3, .quantization = format}, 4,
                      {2, 4});
    }
  }
}

TEST_F(RanksTest, RanksMayShareAKvHeadUnevenly) {
  ExpectEqualBits({.family = "qwen2", .heads = 14, .kv_heads = 2, .head_dim = 16}, 8, {2, 4, 8});
}

// Half of the ranks have no row of the vocabulary, and some no row of a step.
TEST_F(RanksTest, SixteenRanksWithATiedHead) {
  ExpectEqualBits({.heads = 4, .kv_heads = 1, .head_dim = 16, .tied_head = true}, 16, {16});
}

TEST_F(RanksTest, OtherSlicesGiveOtherBits) {
  EXPECT_FALSE(*Transcript(**MakeTinyModel(*backend_, {}, 2)) ==
               *Transcript(**MakeTinyModel(*backend_, {}, 4)));
}

TEST_F(RanksTest, APrefillStepMovesNoMoreThanARingAllReduce) {
  constexpr int kRows = 64;
  const TinyModelSpec spec;
  std::atomic<int64_t> sent = 0;  // By rank 0, to the three others.
  ASSERT_OK_AND_ASSIGN(const auto model,
                       Load(spec, {4}, [&](Communicator& real, Transfer transfer) {
                         if (real.rank() == 0) sent += 3 * transfer.bytes;
                         real.Run(transfer);
                       }));
  ASSERT_OK_AND_ASSIGN(const auto runner, model->MakeRunner(kLimits));
  ASSERT_OK(runner->Launch(PlanOf(0, kRows, 0)));
  // The embedding, and two for each layer but the last, which stops at its KV.
  const int sums = 1 + 2 * (spec.layers - 1);
  EXPECT_EQ(sent, sums * 2 * (kRows * spec.hidden_size * int{sizeof(Bf16)}) * 3 / 4);
}

TEST_F(RanksTest, APageCostsWhatItDoesTheFullestDevice) {
  const TinyModelSpec spec = {.heads = 8, .kv_heads = 4};
  const int64_t log_bytes = 16 * sizeof(TokenId);  // Every rank keeps the tokens.
  const int64_t kv_bytes = (*MakeTinyModel(*backend_, spec))->PageBytes(16) - log_bytes;
  EXPECT_EQ((*Load(spec, {.ranks = 4}))->PageBytes(16), kv_bytes / 4 + log_bytes);
  EXPECT_EQ((*Load(spec, {.ranks = 4, .share_memory = true}))->PageBytes(16),
            kv_bytes + 4 * log_bytes);
}

TEST_F(RanksTest, ATransferOfAnotherSizeFailsAtOnce) {
  const Status status = StepWithFault(2, [](Communicator& real, Transfer transfer) {
    transfer.bytes /= 2;
    real.Run(transfer);
  });
  EXPECT_THAT(status, FailsWith(kInternal, "rank 1 is out of step"));
}

// The step's sixth and last transfer is of the logits.
TEST_F(RanksTest, ARankThatSkipsATransferFailsAtTheDeadline) {
  EXPECT_THAT(StepWithFault(
                  6, [](Communicator&, Transfer) {}, absl::Seconds(3)),
              FailsWith(kUnavailable, "the ranks are stuck"));
}

TEST_F(RanksTest, ABitThatOneRankReceivesWronglyFailsTheStep) {
  const Status status = StepWithFault(6, [](Communicator& real, Transfer transfer) {
    real.Run(transfer);
    *transfer.From(0) ^= std::byte{1};
  });
  EXPECT_THAT(status, FailsWith(kInternal, "its logits are not rank 0's"));
}

TEST_F(RanksTest, ARankThatNeverReturnsEndsTheProcess) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const Tap hang = [](Communicator&, Transfer) { absl::SleepFor(absl::InfiniteDuration()); };
  EXPECT_EXIT(StepWithFault(1, hang, absl::Seconds(1)).IgnoreError(), ::testing::ExitedWithCode(1),
              "a rank that will not stop");
}

TEST_F(RanksTest, ARankThatCannotLoadIsNamed) {
  const auto result = Load({.hidden_size = 1 << 20, .ffn_size = 1 << 20}, {2});
  EXPECT_THAT(result, FailsWith(kResourceExhausted, "rank "));
}

TEST(WireTest, RefusesAMessageOfAnyOtherLength) {
  const std::string bytes = Pack(7, std::vector<std::string>{"ab", ""}, std::vector{1.5, 2.5});
  int number = 0;
  std::vector<std::string> strings;
  std::vector<double> reals;
  for (size_t length = 0; length < bytes.size(); ++length) {
    EXPECT_FALSE(Unpack(bytes.substr(0, length), number, strings, reals).ok()) << length;
  }
  EXPECT_FALSE(Unpack(bytes + "x", number, strings, reals).ok());
  EXPECT_FALSE(Unpack(std::string(16, '\xFF'), reals).ok());
  ASSERT_OK(Unpack(bytes, number, strings, reals));
  EXPECT_EQ(Pack(number, strings, reals), bytes);
}

}  // namespace
}  // namespace reprise::ranks
