#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/kernels/kernel_test.h"

namespace reprise {
namespace {

const WeightSpec kSomeExperts{
    .use = WeightUse::kGated, .outputs = 256, .inputs = 128, .experts = 2};

// The choices that RouteRow's definition stands for, with weights in float64.
std::vector<std::pair<int, double>> TopOfSoftmax(std::span<const float> logits,
                                                 const Routing& routing) {
  std::vector<int> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::ranges::stable_sort(ids, [&](int a, int b) { return logits[a] > logits[b]; });
  double total = 0;
  for (const int id : std::span(ids).first(routing.renormalize ? routing.chosen : ids.size())) {
    total += std::exp(double{logits[id]});
  }
  ids.resize(routing.chosen);
  std::ranges::sort(ids);
  std::vector<std::pair<int, double>> choices;
  for (const int id : ids) choices.emplace_back(id, std::exp(double{logits[id]}) / total);
  return choices;
}

std::vector<ExpertChoice> RouteOn(Backend& backend, const Routing& routing,
                                  const std::vector<float>& logits) {
  const int rows = std::ssize(logits) / routing.experts;
  DeviceMatrix<float> in(backend, rows, routing.experts);
  DeviceMatrix<ExpertChoice> out(backend, rows, routing.chosen);
  ProgramSpec spec = SpecForRows(rows);
  spec.experts.routing = routing;
  const auto program = Must(backend.Compile(
      spec, [&](Operations& ops) { ops.Route(in.Top(ops.rows()), out.Top(ops.rows())); }));
  in.Upload(logits);
  out.Poison();
  RunStep(*program, PlanOfRows(rows));
  return out.Download(rows);
}

TEST_P(KernelTest, RoutingTakesTheTopOfTheSoftmaxAndBreaksTiesById) {
  if (LacksOnGpu(kSomeExperts)) return;
  constexpr int kRows = 40;
  for (const Routing& routing :
       {Routing{1, 1, true}, {6, 6, false}, {128, 8, true}, {250, 3, false}}) {
    std::vector<float> logits = Random(13).NormalFloats(kRows * routing.experts, 2);
    for (float& logit : std::span(logits).first(logits.size() / 2)) {
      logit = std::trunc(logit / 4);  // Nearly all are -0 or +0.
    }
    const std::vector<ExpertChoice> choices = RouteOn(backend(), routing, logits);
    for (int row = 0; row < kRows; ++row) {
      const std::span of_row = RowsOf(logits, routing.experts, row);
      std::vector<ExpertChoice> defined(routing.chosen);
      RouteRow(of_row.data(), routing, defined.data());
      for (int i = 0; const auto& [expert, weight] : TopOfSoftmax(of_row, routing)) {
        const ExpertChoice& choice = choices[row * routing.chosen + i];
        ASSERT_EQ(choice.expert, expert) << "row " << row;
        ASSERT_NEAR(choice.weight, weight, weight * 2e-5) << "row " << row;
        ASSERT_EQ(choice.weight, defined[i++].weight) << "row " << row;
      }
    }
  }
}

TEST_P(KernelTest, ARowOfGarbageStillChoosesDistinctExperts) {
  if (LacksOnGpu(kSomeExperts)) return;
  std::vector<int> experts;
  for (const ExpertChoice& choice : RouteOn(backend(), {4, 2, true},
                                            {NAN, NAN, NAN, NAN,  //
                                             -NAN, NAN, -INFINITY, INFINITY})) {
    experts.push_back(choice.expert);
  }
  EXPECT_EQ(experts, (std::vector{0, 1, 2, 3}));
}

struct ExpertCase {
  Routing routing;
  int hidden = 0;
  std::vector<int> slice_ends;

  int ffn() const { return slice_ends.back(); }
  int slices() const { return static_cast<int>(slice_ends.size()); }
  WeightSpec gate_and_up() const {
    return {WeightUse::kGated, 2 * ffn(), hidden, {}, routing.experts};
  }
  WeightSpec down() const {
    return {WeightUse::kSliced, hidden, ffn(), slice_ends, routing.experts};
  }
};

// MultiplyExperts on given choices.
class ExpertRig {
 public:
  ExpertRig(Backend& backend, const ExpertCase& shape, const Experts& experts, int max_rows,
            bool may_add)
      : hidden_(shape.hidden),
        x_(backend, max_rows, hidden_),
        choices_(backend, max_rows, shape.routing.chosen),
        parts_(backend, shape.slices() * max_rows, hidden_),
        adder_(backend, max_rows, hidden_),
        sum_(backend, max_rows, hidden_) {
    ProgramSpec spec = SpecForRows(max_rows);
    spec.experts = {shape.routing, hidden_, shape.ffn(), shape.slices()};
    program_ = Must(backend.Compile(spec, [=, this](Operations& ops) {
      const int rows = ops.rows();
      adder_.Add(
          ops,
          ops.MultiplyExperts(x_.Top(rows), choices_.Top(rows), experts, may_add, parts_.data()),
          sum_.Top(rows));
    }));
  }

  // Returns the parts added.
  std::vector<Bf16> Run(std::span<const Bf16> x, std::span<const ExpertChoice> choices) {
    const int rows = std::ssize(x) / hidden_;
    x_.Upload(x);
    choices_.Upload(choices);
    parts_.Poison();
    RunStep(*program_, PlanOfRows(rows));
    return sum_.Download(rows);
  }

  // After a step of the most rows, without may_add.
  std::vector<Bf16> Parts() const { return parts_.Download(parts_.size() / hidden_); }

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
  std::vector<ExpertChoice> choices(rows * routing.chosen);
  for (int row = 0; row < rows; ++row) {
    std::vector<float> logits = random.NormalFloats(routing.experts, 0.2F);
    logits[1] = 1;
    logits.back() = -9;
    RouteRow(logits.data(), routing, &choices[row * routing.chosen]);
  }
  return choices;
}

ExactRow ExactPart(const ExpertCase& shape, const std::vector<Bf16>& gate_and_up,
                   const std::vector<Bf16>& down, std::span<const Bf16> x,
                   std::span<const ExpertChoice> choices, int slice) {
  const int begin = slice == 0 ? 0 : shape.slice_ends[slice - 1];
  const int ffn = shape.ffn();
  ExactRow total(shape.hidden);
  for (const auto& [expert, weight] : choices) {
    const ExactRow gated = Rounded(ExactGate(Rounded(ExactProduct(
        RowsOf(gate_and_up, 2 * ffn * shape.hidden, expert), 2 * ffn, x, 0, shape.hidden))));
    total =
        ExactSum(total, ExactScaledProduct(weight, RowsOf(down, shape.hidden * ffn, expert),
                                           shape.hidden, gated, begin, shape.slice_ends[slice]));
  }
  return total;
}

std::vector<ExpertCase> ExpertCases(bool gpu) {
  if (gpu) {
    return {{{16, 4, true}, 200, {0, 128, 128, 200}}, {{32, 8, true}, 1024, {256, 384, 640, 768}}};
  }
  return {{{6, 3, true}, 37, {0, 15, 15, 34}}, {{3, 1, false}, 64, {32}}};
}

TEST_P(KernelTest, ExpertsAreAccurateAndRowInvariant) {
  if (LacksOnGpu(kSomeExperts)) return;
  const int max_rows = RowCounts().back();
  for (const ExpertCase& shape : ExpertCases(gpu())) {
    SCOPED_TRACE(fmt::format("{} experts of width {}", shape.routing.experts, shape.ffn()));
    Random random(15);
    const int hidden = shape.hidden;
    const int chosen = shape.routing.chosen;
    const int64_t size = int64_t{shape.routing.experts} * hidden * shape.ffn();
    const std::vector<Bf16> first = random.Normal(2 * size, 1 / std::sqrt(hidden + 0.0F));
    const std::vector<Bf16> second = random.Normal(size);
    const auto gate_and_up = MakeFilledWeight(backend(), shape.gate_and_up(), first);
    const auto down = MakeFilledWeight(backend(), shape.down(), second);
    ExpertRig apart(backend(), shape, {gate_and_up.get(), down.get()}, max_rows, false);
    ExpertRig together(backend(), shape, {gate_and_up.get(), down.get()}, max_rows, true);
    const std::vector<Bf16> x = random.Normal(int64_t{max_rows} * hidden);
    const std::vector<ExpertChoice> choices = LopsidedChoices(shape.routing, max_rows);

    const std::vector<Bf16> all = apart.Run(x, choices);
    const std::vector<Bf16> parts = apart.Parts();
    Witness(parts);
    for (int slice = 0; slice < shape.slices(); ++slice) {
      for (const int row : {0, 130, max_rows - 1}) {
        EXPECT_TRUE(Near(RowsOf(parts, hidden, slice * max_rows + row),
                         ExactPart(shape, first, second, RowsOf(x, hidden, row),
                                   RowsOf(choices, chosen, row), slice)))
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
  if (LacksOnGpu(kSomeExperts)) return;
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
  if (LacksOnGpu(kSomeExperts)) return;
  const ExpertCase shape{{4, 2, true}, 64, {0, 0}};
  const auto down = Must(backend().MakeWeight(shape.down()));
  ExpertRig rig(backend(), shape, {nullptr, down.get()}, 16, false);
  rig.Run(Random(17).Normal(16 * 64), LopsidedChoices(shape.routing, 16));
  EXPECT_TRUE(SameBits(rig.Parts(), std::vector<Bf16>(2 * 16 * 64), 64));
}

TEST_P(KernelTest, Fp8ExpertsEqualTheirWidenedWeights) {
  if (LacksOnGpu(kSomeExperts)) return;
  const ExpertCase shape{{5, 2, true}, 136, {128, 128, 200}};
  const Fp8Twins gate_and_up = MakeFp8Twins(backend(), shape.gate_and_up());
  const Fp8Twins down = MakeFp8Twins(backend(), shape.down());
  ExpertRig narrow(backend(), shape, {gate_and_up.narrow.get(), down.narrow.get()}, 40, true);
  ExpertRig wide(backend(), shape, {gate_and_up.wide.get(), down.wide.get()}, 40, true);
  for (const int rows : {1, 7, 40}) {
    const std::vector<Bf16> x = Random(rows).Normal(rows * shape.hidden);
    const std::vector<ExpertChoice> choices = LopsidedChoices(shape.routing, rows);
    const std::vector<Bf16> expected = wide.Run(x, choices);
    EXPECT_GT(NonzeroShare(expected), 0.9);
    EXPECT_TRUE(SameBits(narrow.Run(x, choices), expected, shape.hidden)) << rows << " rows";
  }
}

}  // namespace
}  // namespace reprise
