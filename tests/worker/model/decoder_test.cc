// Slices, rotary tables and the runner. test_accuracy.py judges the numbers themselves.
#include <cmath>
#include <numeric>

#include "kernels/reference/reference_backend.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tiny_model.h"
#include "worker/model/rotary_table.h"

namespace reprise {
namespace {

using ::testing::ElementsAre;
using enum absl::StatusCode;

ModelConfig ShapeOf(int heads, int kv_heads, int ffn_size = 1536) {
  return {.ffn_size = ffn_size,
          .heads = heads,
          .kv_heads = kv_heads,
          .head_dim = 1,
          .embedding_rows = 1000};
}

// These cuts are part of the arithmetic: changing one needs a new numerics version.
TEST(ShardTest, CutsRealShapes) {
  EXPECT_THAT(MakeShard(ShapeOf(9, 3), 4)->attention_slice_ends, ElementsAre(3, 6, 9, 9));
  EXPECT_THAT(MakeShard(ShapeOf(32, 8), 4)->attention_slice_ends, ElementsAre(8, 16, 24, 32));
  EXPECT_THAT(MakeShard(ShapeOf(14, 2), 4)->attention_slice_ends, ElementsAre(4, 7, 11, 14));
  EXPECT_THAT(MakeShard(ShapeOf(14, 2, 4864), 4)->ffn_slice_ends,
              ElementsAre(1280, 2432, 3712, 4864));
  EXPECT_THAT(MakeShard(ShapeOf(1, 1, 200), 4)->ffn_slice_ends, ElementsAre(128, 128, 200, 200));
}

void ExpectRanksShareTheSlices(const ModelConfig& config, int slices, int ranks) {
  const int group = config.heads / config.kv_heads;
  std::vector<int> attention_ends;
  std::vector<int> ffn_ends;
  Shard previous;
  for (int rank = 0; rank < ranks; ++rank) {
    const Shard shard = *MakeShard(config, slices, rank, ranks);
    ASSERT_EQ(shard.heads.begin, previous.heads.end);
    ASSERT_EQ(shard.ffn.begin, previous.ffn.end);
    ASSERT_EQ(shard.vocabulary.begin, previous.vocabulary.end);
    for (int head = 0; head < shard.heads.size(); ++head) {
      ASSERT_EQ(shard.kv_heads.begin + head / shard.attention(1).group(),
                (shard.heads.begin + head) / group);
    }
    for (const int end : shard.attention_slice_ends)
      attention_ends.push_back(shard.heads.begin + end);
    for (const int end : shard.ffn_slice_ends) ffn_ends.push_back(shard.ffn.begin + end);
    previous = shard;
  }
  EXPECT_EQ(previous.heads.end, config.heads);
  EXPECT_EQ(previous.ffn.end, config.ffn_size);
  EXPECT_GE(previous.vocabulary.end, config.embedding_rows);
  EXPECT_EQ(attention_ends, MakeShard(config, slices)->attention_slice_ends);
  EXPECT_EQ(ffn_ends, MakeShard(config, slices)->ffn_slice_ends);
}

TEST(ShardTest, SlicesDoNotDependOnTheRanks) {
  for (int kv_heads = 1; kv_heads <= 17; ++kv_heads) {
    for (int group = 1; group <= 9; ++group) {
      for (int slices = 1; slices <= kMaxSlices; slices *= 2) {
        for (int ranks = 1; ranks <= slices; ranks *= 2) {
          SCOPED_TRACE(fmt::format("{} x {}, {} / {}", kv_heads, group, slices, ranks));
          ExpectRanksShareTheSlices(ShapeOf(kv_heads * group, kv_heads, 56 * kv_heads * group),
                                    slices, ranks);
        }
      }
    }
  }
}

TEST(ShardTest, NamesTheFlagThatIsWrong) {
  for (const int slices : {-4, 0, 3, 32}) {
    EXPECT_THAT(MakeShard(ShapeOf(9, 3), slices), FailsWith(kInvalidArgument, "--slices"));
  }
  EXPECT_THAT(MakeShard(ShapeOf(9, 3), 4, 0, 3), FailsWith(kInvalidArgument, "--tp is 3"));
  EXPECT_THAT(MakeShard(ShapeOf(9, 3), 4, 2, 2), FailsWith(kInvalidArgument, "--rank is 2"));
}

TEST(RotaryTableTest, AgreesWithLibmFarIntoTheContext) {
  constexpr int kHeadDim = 16;
  constexpr int kPositions = 1 << 17;
  const std::vector<float> table = MakeRotaryTable({.theta = 5e5}, kHeadDim, kPositions);
  for (int pair = 0; pair < kHeadDim / 2; ++pair) {
    const double frequency = static_cast<float>(std::pow(5e5, -2.0 * pair / kHeadDim));
    for (int position = 0; position < kPositions; position += 37) {
      const float* row = &table[position * kHeadDim];
      ASSERT_NEAR(row[pair], std::cos(position * frequency), 3.1e-8);  // Half a unit of a float.
      ASSERT_NEAR(row[kHeadDim / 2 + pair], std::sin(position * frequency), 3.1e-8);
    }
  }
}

class RunnerTest : public ::testing::TestWithParam<std::string_view> {
 protected:
  static constexpr RunnerLimits kLimits = {16, 4, 64, 40, 2, 40};

  // Runs positions [first, end) of one sequence, on pages 3, 1 and 0.
  static void Step(Runner& runner, int first, int end, const std::vector<int>& outputs) {
    StepPlan plan{.sequences = {{first, end - first, 0}}, .pages = {3, 1, 0}};
    for (int position = first; position < end; ++position) plan.tokens.push_back(position * 7);
    for (const int position : outputs) plan.outputs.push_back({.position = position});
    ASSERT_OK(runner.Launch(plan));
    ASSERT_OK(runner.Await());
  }

  std::unique_ptr<Backend> backend_ = MakeReferenceBackend();
  std::unique_ptr<Model> model_ = *MakeTinyModel(*backend_, {.family = GetParam(), .head_dim = 16});
};

// The last layer does less for rows that are not outputs. That must change nothing else.
TEST_P(RunnerTest, WhichRowsAreOutputsChangesNeitherLogitsNorKv) {
  ASSERT_OK_AND_ASSIGN(const auto whole, model_->MakeRunner(kLimits));
  std::vector<int> all(40);
  std::iota(all.begin(), all.end(), 0);
  Step(*whole, 0, 40, all);

  ASSERT_OK_AND_ASSIGN(const auto pieces, model_->MakeRunner(kLimits));
  Step(*pieces, 0, 16, {});
  Step(*pieces, 16, 39, {30, 17});
  EXPECT_EQ(*pieces->ReadLogits(0), *whole->ReadLogits(30));
  EXPECT_EQ(*pieces->ReadLogits(1), *whole->ReadLogits(17));
  Step(*pieces, 39, 40, {39});
  EXPECT_EQ(*pieces->ReadLogits(0), *whole->ReadLogits(39));
  EXPECT_NE(*pieces->ReadLogits(0), *whole->ReadLogits(38));

  const std::vector<Bf16> zeros(16 * model_->traits().kv_row_elements);
  for (int layer = 0; layer < 2; ++layer) {
    for (int page = 0; page < 4; ++page) {
      EXPECT_EQ(*pieces->ReadKv(layer, page), *whole->ReadKv(layer, page));
      EXPECT_EQ(*pieces->ReadKv(layer, page) == zeros, page == 2);
    }
  }
}

TEST_P(RunnerTest, RefusesWhatIsOutOfRange) {
  EXPECT_THAT(model_->MakeRunner({24, 4, 64, 40, 2, 40}), FailsWith(kInvalidArgument, "24"));
  EXPECT_THAT(model_->MakeRunner({16, 4, 64, 40, 2, 41}), FailsWith(kInvalidArgument, "41"));
  ASSERT_OK_AND_ASSIGN(const auto runner, model_->MakeRunner(kLimits));
  EXPECT_THAT(runner->ReadKv(2, 0), FailsWith(kInvalidArgument, "layer 2"));
  EXPECT_THAT(runner->ReadKv(0, 4), FailsWith(kInvalidArgument, "page 4"));
  EXPECT_THAT(runner->ReadLogits(0), FailsWith(kInvalidArgument, "no output 0"));
}

INSTANTIATE_TEST_SUITE_P(Families, RunnerTest, ::testing::ValuesIn(kModelFamilies));

// Lower tiers store a page as its image, so the regions must fill one and hold all of the page.
TEST(LatentRunnerTest, APagesRegionsHoldAllOfIt) {
  const std::unique_ptr<Backend> backend = MakeReferenceBackend();
  ASSERT_OK_AND_ASSIGN(
      const auto model,
      MakeTinyModel(*backend, {.family = kGlmType, .layers = 3, .heads = 1, .kv_heads = 1}));
  ASSERT_OK_AND_ASSIGN(const auto runner, model->MakeRunner({16, 4, 16, 16, 1, 1}));
  ASSERT_OK(
      runner->Launch({.sequences = {{0, 16, 0}}, .tokens = std::vector(16, 7), .pages = {3}}));
  ASSERT_OK(runner->Await());
  ASSERT_OK_AND_ASSIGN(const std::vector<PageRegion> regions, runner->PageRegions());
  int64_t image_bytes = 0;
  for (const PageRegion& region : regions) {
    for (int row = 0; row < region.rows; ++row, image_bytes += region.row_bytes) {
      EXPECT_EQ(region.image_offset + row * region.image_stride, image_bytes);
      std::byte* pages = region.first_page + row * region.device_stride;
      std::copy_n(pages + 3 * region.row_bytes, region.row_bytes, pages + region.row_bytes);
    }
  }
  EXPECT_EQ(image_bytes, model->PageBytes(16));
  for (int layer = 0; layer < 3; ++layer) {
    EXPECT_EQ(*runner->ReadKv(layer, 1), *runner->ReadKv(layer, 3));
    EXPECT_NE(*runner->ReadKv(layer, 1), *runner->ReadKv(layer, 2));
  }
}

TEST(LoadModelTest, WeightsThatCannotFitAreRefusedBeforeAnyIsMade) {
  const std::unique_ptr<Backend> backend = MakeReferenceBackend();
  EXPECT_THAT(MakeTinyModel(*backend, {.hidden_size = 1 << 20, .ffn_size = 1 << 20}),
              FailsWith(kResourceExhausted, "the weights need"));
}

}  // namespace
}  // namespace reprise
