#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "tests/kernels/kernel_test.h"

namespace reprise {
namespace {

// Routing in float64.
std::vector<std::pair<int, double>> ExactChoices(std::span<const float> logits,
                                                 std::span<const float> bias,
                                                 const Routing& routing) {
  const bool softmax = routing.scoring == Scoring::kSoftmax;
  std::vector<double> scores;
  for (const double logit : logits)
    scores.push_back(softmax ? std::exp(logit) : 1 / (1 + std::exp(-logit)));
  double total = softmax ? std::reduce(scores.begin(), scores.end()) : 1;
  std::vector<int> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::ranges::stable_sort(ids, std::greater(),
                           [&](int id) { return scores[id] + (softmax ? 0 : bias[id]); });
  ids.resize(routing.chosen);
  std::ranges::sort(ids);
  if (routing.renormalize) {
    total = std::accumulate(ids.begin(), ids.end(), 0.0,
                            [&](double sum, int id) { return sum + scores[id]; });
  }
  std::vector<std::pair<int, double>> choices(ids.size());
  std::ranges::transform(ids, choices.begin(),
                         [&](int id) { return std::pair(id, scores[id] / total * routing.scale); });
  return choices;
}

std::vector<ExpertChoice> RouteOn(Backend& backend, const Routing& routing,
                                  const std::vector<float>& logits,
                                  const std::vector<float>& bias = {},
                                  const std::vector<float>& scales = {}) {
  const int rows = std::ssize(logits) / routing.experts;
  DeviceMatrix<float> in(backend, rows, routing.experts);
  const DeviceMatrix<float> device_bias(backend, bias);
  const DeviceMatrix<float> device_scales(backend, scales);
  DeviceMatrix<ExpertChoice> out(backend, rows, routing.chosen);
  ProgramSpec spec = SpecForRows(rows);
  spec.shapes.experts = {.routing = routing};
  const auto program = Must(backend.Compile(spec, [&](Operations& ops) {
    ops.Route(in.Top(ops.rows()),
              {bias.empty() ? nullptr : device_bias.data(),
               scales.empty() ? nullptr : device_scales.data()},
              out.Top(ops.rows()));
  }));
  in.Upload(logits);
  out.Poison();
  RunStep(*program, PlanOfRows(rows));
  return out.Download(rows);
}

TEST_P(KernelTest, RoutingTakesTheBestScoresAndBreaksTiesById) {
  constexpr int kRows = 40;
  for (const Routing& routing : {Routing{1, 1, true},
                                 {6, 6, false},
                                 {128, 8, true},
                                 {250, 3, false},
                                 {1000, 32, true},
                                 {70, 33, true, Scoring::kSigmoid},
                                 {256, 8, true, Scoring::kSigmoid, 2.5F},
                                 {20, 2, false, Scoring::kSigmoid}}) {
    Random random(13);
    std::vector<float> logits = random.NormalFloats(kRows * routing.experts, 2);
    for (float& logit : std::span(logits).first(logits.size() / 2)) {
      logit = std::trunc(logit / 4);  // Nearly all are -0 or +0.
    }
    std::vector<float> bias(routing.scoring == Scoring::kSigmoid ? routing.experts : 0);
    for (float& each : bias) each = random.OneOf({0.0F, 0.25F, -0.5F});
    const std::vector<ExpertChoice> choices = RouteOn(backend(), routing, logits, bias);
    for (int row = 0; row < kRows; ++row) {
      const std::span of_row = RowsOf(logits, routing.experts, row);
      const std::span made = RowsOf(choices, routing.chosen, row);
      for (int i = 0; const auto& [expert, weight] : ExactChoices(of_row, bias, routing)) {
        ASSERT_EQ(made[i].expert, expert) << "row " << row;
        ASSERT_NEAR(made[i++].weight, weight, weight * 2e-5) << "row " << row;
      }
      std::vector<ExpertChoice> defined(made.begin(), made.end());
      WeighChoices(of_row.data(), nullptr, routing, defined.data());
      ASSERT_EQ(Digest(std::as_bytes(made)), Digest(std::as_bytes(std::span(defined))));
    }
  }
}

TEST_P(KernelTest, RoutingKeepsToTheGroupsWithTheBestTwoScores) {
  // The best expert is in group 0, but groups 1 and 3 have the best pairs.
  const std::vector<float> logits = {9, -9, -9, 2, 1, -9, 0, 0, 0, -9, 3, 0.5F};
  const Routing routing = {
      .experts = 12, .chosen = 3, .scoring = Scoring::kSigmoid, .groups = 4, .chosen_groups = 2};
  const auto chosen = [&](const std::vector<float>& bias) {
    std::vector<int> experts;
    for (const ExpertChoice& choice : RouteOn(backend(), routing, logits, bias)) {
      experts.push_back(choice.expert);
    }
    return experts;
  };
  EXPECT_EQ(chosen({}), (std::vector{3, 4, 10}));
  std::vector<float> bias(12);
  bias[1] = 0.7F;
  EXPECT_EQ(chosen(bias), (std::vector{0, 3, 4}));
}

TEST_P(KernelTest, ASoftmaxRouterScalesAndShiftsItsLogitsAndScalesItsWeights) {
  const std::vector<ExpertChoice> choices =
      RouteOn(backend(), {.experts = 4, .chosen = 2, .renormalize = true, .logit_scale = 0.5F},
              {6, 4, 0, -2}, {0, -9, 1, 3}, {10, 20, 30, 40});
  const double first = 1 / (1 + std::exp(-1.0));  // The logits are 3, -7, 1 and 2.
  EXPECT_EQ(choices[0].expert, 0);
  EXPECT_EQ(choices[1].expert, 3);
  EXPECT_NEAR(choices[0].weight, 10 * first, 1e-4);
  EXPECT_NEAR(choices[1].weight, 40 * (1 - first), 1e-4);
}

TEST_P(KernelTest, ARowOfGarbageStillChoosesDistinctExperts) {
  const std::vector<float> logits = {NAN, NAN, NAN, NAN, -NAN, NAN, -INFINITY, INFINITY};
  std::vector<int> experts;
  for (const ExpertChoice& choice : RouteOn(backend(), {4, 2, true}, logits))
    experts.push_back(choice.expert);
  EXPECT_EQ(experts, (std::vector{0, 1, 2, 3}));
}

struct ExpertCase {
  Routing routing;
  int hidden = 0;
  std::vector<int> slice_ends;
  bool biased = false;  // As in gpt-oss, whose activation it then has too.

  Activation activation() const { return biased ? Activation::kClampedSwish : Activation::kSilu; }
  int ffn() const { return slice_ends.back(); }
  int slices() const { return static_cast<int>(slice_ends.size()); }
  WeightSpec gate_and_up() const {
    return {WeightUse::kGated, 2 * ffn(),           hidden,      {},
            routing.experts,   WeightFormat::kBf16, activation()};
  }
  WeightSpec down() const {
    return {WeightUse::kSliced, hidden, ffn(), slice_ends, routing.experts};
  }
};

// MultiplyExperts on given choices.
class ExpertRig {
 public:
  ExpertRig(Backend& backend, const ExpertCase& shape, const Experts& experts, int max_rows,
            bool may_add, int shared_parts = 0)
      : hidden_(shape.hidden),
        x_(backend, max_rows, hidden_),
        choices_(backend, max_rows, shape.routing.chosen),
        parts_(backend, shape.slices() * max_rows, hidden_),
        adder_(backend, max_rows, hidden_),
        sum_(backend, max_rows, hidden_) {
    ProgramSpec spec = SpecForRows(max_rows);
    spec.shapes.experts = {shape.routing, hidden_, shape.ffn(), shape.slices()};
    program_ = Must(backend.Compile(spec, [=, this](Operations& ops) {
      const int rows = ops.rows();
      const Parts shared{parts_.Top(rows), shared_parts};
      const Parts made = ops.MultiplyExperts(x_.Top(rows), choices_.Top(rows), experts, shared,
                                             may_add, parts_.data());
      adder_.Add(ops, made, sum_.Top(rows));
    }));
  }

  // Returns the parts added.
  std::vector<Bf16> Run(std::span<const Bf16> x, std::span<const ExpertChoice> choices,
                        std::span<const Bf16> shared = {}) {
    const int rows = std::ssize(x) / hidden_;
    x_.Upload(x);
    choices_.Upload(choices);
    parts_.Poison();
    parts_.Upload(shared);
    RunStep(*program_, PlanOfRows(rows));
    return sum_.Download(rows);
  }

  // After a step of the most rows, without may_add.
  std::vector<Bf16> EachPart() const { return parts_.Download(parts_.size() / hidden_); }

 private:
  int hidden_;
  DeviceMatrix<Bf16> x_;
  DeviceMatrix<ExpertChoice> choices_;
  DeviceMatrix<Bf16> parts_;
  PartAdder adder_;
  DeviceMatrix<Bf16> sum_;
  std::unique_ptr<Program> program_;
};

// Every row chooses expert 1, and none the last.
std::vector<ExpertChoice> LopsidedChoices(const Routing& routing, int rows) {
  Random random(14);
  std::vector<ExpertChoice> choices;
  for (int row = 0; row < rows; ++row) {
    std::set<int> experts = {1};
    while (std::ssize(experts) < routing.chosen) experts.insert(random.Below(routing.experts - 1));
    for (const int expert : experts) choices.push_back({expert, random.NormalFloats(1, 0.5F)[0]});
  }
  return choices;
}

// A case's weights on the host.
struct ExpertValues {
  std::vector<Bf16> gate_and_up, down, gate_and_up_bias, down_bias;
};

ExactRow ExactPart(const ExpertCase& shape, const ExpertValues& values, std::span<const Bf16> x,
                   std::span<const ExpertChoice> choices, int slice) {
  const int begin = slice == 0 ? 0 : shape.slice_ends[slice - 1];
  const int ffn = shape.ffn();
  const int hidden = shape.hidden;
  ExactRow total(hidden);
  for (const auto& [expert, weight] : choices) {
    ExactRow both =
        ExactProduct(RowsOf(values.gate_and_up, 2 * ffn * hidden, expert), 2 * ffn, x, 0, hidden);
    if (shape.biased)
      both = ExactSum(both, Exactly(RowsOf(values.gate_and_up_bias, 2 * ffn, expert)));
    const ExactRow gated = Rounded(ExactGate(Rounded(both), shape.activation()));
    total = ExactSum(
        total, Rounded(ExactScaledProduct(weight, RowsOf(values.down, hidden * ffn, expert), hidden,
                                          gated, begin, shape.slice_ends[slice])));
    if (!shape.biased || slice > 0) continue;
    total = ExactSum(total, ExactScaledProduct(weight, RowsOf(values.down_bias, hidden, expert),
                                               hidden, {{1, 0}}, 0, 1));
  }
  return total;
}

std::vector<ExpertCase> ExpertCases(bool gpu) {
  if (gpu) {
    return {{{16, 4, true}, 200, {0, 128, 128, 200}},
            {{32, 8, true}, 1024, {256, 384, 640, 768}},
            {{8, 4, true}, 576, {384, 576}, true}};
  }
  return {{{6, 3, true}, 37, {0, 15, 15, 34}},
          {{3, 1, false}, 64, {32}},
          {{4, 2, true}, 37, {15, 34}, true}};
}

TEST_P(KernelTest, ExpertsAreAccurateAndRowInvariant) {
  const int max_rows = RowCounts().back();
  for (const ExpertCase& shape : ExpertCases(gpu())) {
    SCOPED_TRACE(fmt::format("{} experts of width {}", shape.routing.experts, shape.ffn()));
    Random random(15);
    const int hidden = shape.hidden;
    const int chosen = shape.routing.chosen;
    const int64_t size = int64_t{shape.routing.experts} * hidden * shape.ffn();
    ExpertValues values{random.Normal(2 * size, 1 / std::sqrt(hidden + 0.0F)), random.Normal(size)};
    if (shape.biased) {  // Large enough to reach the gate's limit.
      values.gate_and_up_bias = random.Normal(2 * size / hidden, 5);
      values.down_bias = random.Normal(size / shape.ffn(), 200);
    }
    const auto gate_and_up = MakeFilledWeight(backend(), shape.gate_and_up(), values.gate_and_up);
    const auto down = MakeFilledWeight(backend(), shape.down(), values.down);
    const DeviceMatrix<Bf16> first_bias(backend(), values.gate_and_up_bias);
    const DeviceMatrix<Bf16> second_bias(backend(), values.down_bias);
    const Experts experts{gate_and_up.get(), down.get(), shape.biased ? first_bias.data() : nullptr,
                          shape.biased ? second_bias.data() : nullptr};
    ExpertRig apart(backend(), shape, experts, max_rows, false);
    ExpertRig together(backend(), shape, experts, max_rows, true);
    const std::vector<Bf16> x = random.Normal(int64_t{max_rows} * hidden);
    const std::vector<ExpertChoice> choices = LopsidedChoices(shape.routing, max_rows);

    const std::vector<Bf16> all = apart.Run(x, choices);
    const std::vector<Bf16> parts = apart.EachPart();
    Witness(parts);
    for (int slice = 0; slice < shape.slices(); ++slice) {
      for (const int row : {0, 130, max_rows - 1}) {
        EXPECT_TRUE(Near(
            RowsOf(parts, hidden, slice * max_rows + row),
            ExactPart(shape, values, RowsOf(x, hidden, row), RowsOf(choices, chosen, row), slice)))
            << "slice " << slice << ", row " << row;
      }
    }
    for (const int rows : RowCounts()) {
      const int start = random.Below(max_rows - rows + 1);
      for (ExpertRig* rig : {&apart, &together}) {
        EXPECT_TRUE(
            SameBits(rig->Run(RowsOf(x, hidden, start, rows), RowsOf(choices, chosen, start, rows)),
                     RowsOf(all, hidden, start, rows), hidden))
            << rows << " rows";
      }
    }
  }
}

// With equal experts, weights of 2^30 and -2^30 cancel, and wipe out all that came before them.
TEST_P(KernelTest, ExpertsAreAddedByRisingId) {
  const ExpertCase shape{{3, 3, false}, 64, {128}};
  Random random(16);
  const auto thrice = [&](int count) {
    const std::vector<Bf16> one = random.Normal(count, 0.2F);
    std::vector<Bf16> all;
    for (int i = 0; i < 3; ++i) all.insert(all.end(), one.begin(), one.end());
    return all;
  };
  const auto gate_and_up = MakeFilledWeight(backend(), shape.gate_and_up(), thrice(256 * 64));
  const auto down = MakeFilledWeight(backend(), shape.down(), thrice(64 * 128));
  ExpertRig rig(backend(), shape, {gate_and_up.get(), down.get()}, 1, true);
  const std::vector<Bf16> x = random.Normal(64);
  const auto run = [&](float a, float b, float c) {
    return rig.Run(x, std::vector<ExpertChoice>{{0, a}, {1, b}, {2, c}});
  };
  EXPECT_EQ(NonzeroShare(run(0, 0, 1)), 1);
  EXPECT_TRUE(SameBits(run(0x1p30F, -0x1p30F, 1), run(0, 0, 1), 64));
  EXPECT_EQ(NonzeroShare(run(1, 0x1p30F, -0x1p30F)), 0);
}

TEST_P(KernelTest, ARankWithNoColumnsOfTheExpertsGivesZeros) {
  const ExpertCase shape{{4, 2, true}, 64, {0, 0}};
  const auto down = Must(backend().MakeWeight(shape.down()));
  ExpertRig rig(backend(), shape, {nullptr, down.get()}, 16, false);
  rig.Run(Random(17).Normal(16 * 64), LopsidedChoices(shape.routing, 16));
  EXPECT_TRUE(SameBits(rig.EachPart(), std::vector<Bf16>(2 * 16 * 64), 64));
}

TEST_P(KernelTest, TheSharedPartsStartEachTotal) {
  constexpr int kRows = 16;
  const ExpertCase shape{{3, 1, true}, 64, {128, 128, 256}};
  Random random(18);
  const auto gate_and_up =
      MakeFilledWeight(backend(), shape.gate_and_up(), random.Normal(3 * 512 * 64, 0.1F));
  const auto down = MakeFilledWeight(backend(), shape.down(), random.Normal(3 * 64 * 256, 0.1F));
  ExpertRig alone(backend(), shape, {gate_and_up.get(), down.get()}, kRows, false);
  ExpertRig sharing(backend(), shape, {gate_and_up.get(), down.get()}, kRows, false,
                    shape.slices());
  const std::vector<Bf16> x = random.Normal(kRows * 64);
  std::vector<Bf16> expected = random.Normal(shape.slices() * kRows * 64);
  alone.Run(x, std::vector(kRows, ExpertChoice{2, 1}));
  sharing.Run(x, std::vector(kRows, ExpertChoice{2, 0.3F}), expected);
  for (int i = 0; const Bf16 y : alone.EachPart()) {
    expected[i] = ToBf16(fmaf(0.3F, ToFloat(y), ToFloat(expected[i])));
    ++i;
  }
  EXPECT_TRUE(SameBits(sharing.EachPart(), expected, 64));
}

TEST_P(KernelTest, QuantisedExpertsEqualTheirWidenedWeights) {
  const std::vector<int> counts = gpu() ? RowCounts() : std::vector{1, 7, 40};
  const int most = counts.back();
  const ExpertCase ragged{{5, 2, true}, 208, {0, 128, 128, 336}};
  // In whole stages of the GPU's kernels, and with several tiles for each of their blocks.
  const ExpertCase even{gpu() ? Routing{32, 8, true} : ragged.routing, 512, {256, 768}};
  const ExpertCase in_threes{ragged.routing, 192, {384, 576}};
  for (const auto& [shape, format] : {std::pair(ragged, WeightFormat::kFp8),
                                      {ragged, WeightFormat::kNvfp4},
                                      {even, WeightFormat::kFp8},
                                      {even, WeightFormat::kNvfp4},
                                      {even, WeightFormat::kInt4},
                                      {even, WeightFormat::kMxfp4},
                                      {in_threes, WeightFormat::kMxfp4}}) {
    const Twins gate_and_up = MakeTwins(backend(), shape.gate_and_up(), format);
    const Twins down = MakeTwins(backend(), shape.down(), format);
    ExpertRig narrow(backend(), shape, {gate_and_up.narrow.get(), down.narrow.get()}, most, true);
    ExpertRig wide(backend(), shape, {gate_and_up.wide.get(), down.wide.get()}, most, true);
    for (const int rows : counts) {
      const std::vector<Bf16> x = Random(rows).Normal(rows * shape.hidden);
      const std::vector<ExpertChoice> choices = LopsidedChoices(shape.routing, rows);
      const std::vector<Bf16> expected = wide.Run(x, choices);
      EXPECT_GT(NonzeroShare(expected), 0.9);
      EXPECT_TRUE(SameBits(narrow.Run(x, choices), expected, shape.hidden)) << rows << " rows";
    }
  }
}

TEST_P(KernelTest, ExpertsWithFp8InputsAreNearTheirWidenedWeightsAndRowInvariant) {
  if (!HasFp8Inputs(backend())) GTEST_SKIP() << "FP8 inputs need Hopper's kernels";
  const int most = gpu() ? RowCounts().back() : 9;
  for (const ExpertCase& shape : {ExpertCase{{5, 2, true}, 208, {0, 128, 128, 336}},
                                  {{gpu() ? 32 : 5, 4, true}, 512, {256, 768}}}) {
    const auto twins_of = [&](WeightSpec spec) {
      spec.fp8_inputs = true;
      return MakeTwins(backend(), spec, WeightFormat::kFp8);
    };
    const Twins gate_and_up = twins_of(shape.gate_and_up());
    const Twins down = twins_of(shape.down());
    ExpertRig narrow(backend(), shape, {gate_and_up.narrow.get(), down.narrow.get()}, most, true);
    ExpertRig wide(backend(), shape, {gate_and_up.wide.get(), down.wide.get()}, most, true);
    const std::vector<Bf16> x = Random(19).Normal(most * shape.hidden);
    const std::vector<ExpertChoice> choices = LopsidedChoices(shape.routing, most);
    const std::vector<Bf16> all = narrow.Run(x, choices);
    // Each rounding to four bits costs 2.6%. The gate, "up" and their product make three of them.
    EXPECT_NEAR(RelativeDistance(all, wide.Run(x, choices)), 0.045, 0.007);
    for (const int rows : RowCounts()) {
      if (rows >= most) break;
      EXPECT_TRUE(SameBits(narrow.Run(RowsOf(x, shape.hidden, 1, rows),
                                      RowsOf(choices, shape.routing.chosen, 1, rows)),
                           RowsOf(all, shape.hidden, 1, rows), shape.hidden))
          << rows << " rows";
    }
  }
}

}  // namespace
}  // namespace reprise
