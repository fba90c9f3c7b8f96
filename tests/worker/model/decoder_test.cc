// Slices, rotary tables and the runner. test_accuracy.py judges the numbers themselves.
#include <cmath>
#include <numeric>

#include "kernels/reference/reference_backend.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tiny_model.h"
#include "worker/model/layers/rotary_table.h"

namespace reprise {
namespace {

using ::testing::ElementsAre;
using enum absl::StatusCode;

// These cuts are part of the arithmetic, so they never change.
TEST(ShardTest, CutsRealShapes) {
  const RankShare all = *RankShare::Make(4);
  EXPECT_THAT(all.CutHeads(9, 3).slice_ends, ElementsAre(3, 6, 9, 9));
  EXPECT_THAT(all.CutHeads(32, 8).slice_ends, ElementsAre(8, 16, 24, 32));
  EXPECT_THAT(all.CutHeads(14, 2).slice_ends, ElementsAre(4, 7, 11, 14));
  EXPECT_THAT(all.CutColumns(4864).slice_ends, ElementsAre(1280, 2432, 3712, 4864));
  EXPECT_THAT(all.CutColumns(200).slice_ends, ElementsAre(128, 128, 200, 200));
}

void ExpectRanksShareTheSlices(int kv_heads, int group, int slices, int ranks) {
  constexpr int kVocabulary = 1000;
  const int heads = kv_heads * group;
  const int width = 56 * heads;
  std::vector<int> head_ends;
  std::vector<int> column_ends;
  Range last_heads, last_columns, last_ids;
  for (int rank = 0; rank < ranks; ++rank) {
    const RankShare share = *RankShare::Make(slices, rank, ranks);
    const HeadShare own = share.CutHeads(heads, kv_heads);
    const ColumnShare columns = share.CutColumns(width);
    ASSERT_EQ(own.heads.begin, last_heads.end);
    ASSERT_EQ(columns.columns.begin, last_columns.end);
    ASSERT_EQ(share.CutVocabulary(kVocabulary).begin, last_ids.end);
    for (int head = 0; head < own.heads.size(); ++head) {
      ASSERT_EQ(own.kv_heads.begin + head / (own.heads.size() / own.kv_heads.size()),
                (own.heads.begin + head) / group);
    }
    for (const int end : own.slice_ends) head_ends.push_back(own.heads.begin + end);
    for (const int end : columns.slice_ends) column_ends.push_back(columns.columns.begin + end);
    last_heads = own.heads;
    last_columns = columns.columns;
    last_ids = share.CutVocabulary(kVocabulary);
  }
  EXPECT_EQ(last_heads.end, heads);
  EXPECT_EQ(last_columns.end, width);
  EXPECT_GE(last_ids.end, kVocabulary);
  EXPECT_EQ(head_ends, RankShare::Make(slices)->CutHeads(heads, kv_heads).slice_ends);
  EXPECT_EQ(column_ends, RankShare::Make(slices)->CutColumns(width).slice_ends);
}

TEST(ShardTest, SlicesDoNotDependOnTheRanks) {
  for (int kv_heads = 1; kv_heads <= 17; ++kv_heads) {
    for (int group = 1; group <= 9; ++group) {
      for (int slices = 1; slices <= kMaxSlices; slices *= 2) {
        for (int ranks = 1; ranks <= slices; ranks *= 2) {
          SCOPED_TRACE(fmt::format("{} x {}, {} / {}", kv_heads, group, slices, ranks));
          ExpectRanksShareTheSlices(kv_heads, group, slices, ranks);
        }
      }
    }
  }
}

TEST(ShardTest, NamesTheFlagThatIsWrong) {
  for (const int slices : {-4, 0, 3, 32}) {
    EXPECT_THAT(RankShare::Make(slices), FailsWith(kInvalidArgument, "--slices"));
  }
  EXPECT_THAT(RankShare::Make(4, 0, 3), FailsWith(kInvalidArgument, "--tp is 3"));
  EXPECT_THAT(RankShare::Make(4, 2, 2), FailsWith(kInvalidArgument, "--rank is 2"));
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

  const AttentionShape shape = model_->traits().shapes.attention.front();
  const std::vector<Bf16> zeros(16 * 2 * shape.kv_heads * shape.head_dim);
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
      MakeTinyModel(*backend, {.family = kGlmFamily, .layers = 3, .heads = 1, .kv_heads = 1}));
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
