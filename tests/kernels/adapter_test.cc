#include <algorithm>
#include <cmath>

#include "tests/kernels/kernel_test.h"
#include "tests/kernels/weight_rig.h"

namespace reprise {
namespace {

constexpr int kBase = -1;

// A weight with three adapters, each of which leaves some block alone or pads its rank.
class AdapterRig {
 public:
  // `ends` are those of its blocks. With `gathers`, the product takes the step's outputs.
  AdapterRig(Backend& backend, WeightSpec spec, const std::vector<int>& ends, int max_rows,
             bool gathers = false)
      : spec_(WithBlocks(std::move(spec), ends)),
        columns_(spec_.outputs / (spec_.use == WeightUse::kGated ? 2 : 1)),
        values_(random_.Normal(int64_t{spec_.outputs} * spec_.inputs, Unit(spec_.inputs))),
        weight_(MakeFilledWeight(backend, spec_, values_)),
        x_(backend, max_rows, spec_.inputs),
        gathered_(backend, max_rows, spec_.inputs),
        scratch_(backend, (2 + std::ssize(spec_.slice_ends)) * max_rows, columns_),
        adder_(backend, max_rows, columns_),
        out_(backend, max_rows, columns_),
        images_(backend, MakeImages()) {
    ProgramSpec limits = SpecForRows(max_rows, max_rows);
    limits.max_sequences = max_rows;
    limits.adapter_bytes = images_.size();
    limits.adapters = images_.data();
    program_ = Must(backend.Compile(limits, [this, gathers](Operations& ops) {
      Matrix<Bf16> x = x_.Top(ops.rows());
      if (gathers) {
        x = gathered_.Top(ops.outputs());
        ops.GatherOutputs(x_.Top(ops.rows()), x);
      }
      const Matrix<Bf16> out = out_.Top(x.rows);
      if (spec_.use == WeightUse::kPlain) return ops.Multiply(x, *weight_, out);
      if (spec_.use == WeightUse::kGated) {
        return ops.MultiplyGated(x, *weight_, scratch_.data(), out);
      }
      adder_.Add(ops, ops.MultiplySliced(x, *weight_, true, scratch_.data()), out);
    }));
  }

  int columns() const { return columns_; }
  const Weight& weight() const { return *weight_; }

  // Each row is a sequence, with one of the adapters or kBase. Rows from `first_output` on are
  // outputs.
  std::vector<Bf16> Run(std::span<const Bf16> x, std::span<const int> adapters,
                        int first_output = 0) {
    StepPlan plan;
    for (const int adapter : adapters) {
      const auto row = static_cast<int>(plan.sequences.size());
      if (row >= first_output) plan.outputs.push_back({.sequence = row});
      AddSequence(plan, 0, std::vector<TokenId>(1), std::vector<int32_t>(1));
      if (adapter != kBase) plan.sequences.back().adapter = places_[adapter];
    }
    x_.Upload(x);
    out_.Poison(std::ssize(adapters));
    RunStep(*program_, plan);
    return out_.Download(std::ssize(plan.outputs));
  }

  ExactRow Exact(std::span<const Bf16> x, int adapter) const {
    const std::vector<int> ends =
        spec_.slice_ends.empty() ? std::vector{spec_.inputs} : spec_.slice_ends;
    ExactRow total(spec_.outputs);
    for (int begin = 0; const int end : ends) {
      ExactRow deltas;
      for (int block = 0; block < spec_.adapted.count; ++block) {
        const auto& [rank, scale, a, b] = factors_[adapter][1 + block];
        const ExactRow t = Rounded(ExactScaledProduct(scale, a, rank, Exactly(x), begin, end));
        std::ranges::copy(ExactScaledProduct(1, b, spec_.adapted.Outputs(block), t, 0, rank),
                          std::back_inserter(deltas));
      }
      const ExactRow base = Rounded(ExactProduct(values_, spec_.outputs, x, begin, end));
      total = ExactSum(total, Rounded(ExactSum(base, deltas)));
      begin = end;
    }
    return spec_.use == WeightUse::kGated ? ExactGate(total) : total;
  }

 private:
  static float Unit(int terms) { return 1 / std::sqrt(static_cast<float>(terms)); }

  // Block 0 of each image is some other weight's.
  static WeightSpec WithBlocks(WeightSpec spec, const std::vector<int>& ends) {
    spec.adapted = {.count = static_cast<int>(ends.size()), .first = 1};
    std::ranges::copy(ends, spec.adapted.ends);
    return spec;
  }

  std::vector<std::byte> MakeImages() {
    constexpr int kRanks[3][3] = {{16, 16, 16}, {3, 0, 40}, {kMaxAdapterRank, 8, 0}};
    std::vector<std::byte> images;
    for (const auto& ranks : kRanks) {
      std::vector<LowRank>& blocks = factors_.emplace_back(1);
      for (int block = 0; block < spec_.adapted.count; ++block) {
        const int rank = ranks[block];
        blocks.push_back({rank, 1.5F, random_.Normal(rank * spec_.inputs, Unit(spec_.inputs)),
                          random_.Normal(spec_.adapted.Outputs(block) * rank, Unit(rank + 1))});
      }
      places_.push_back(static_cast<int32_t>(images.size() / kAdapterAlignment));
      std::ranges::copy(MakeAdapterImage(blocks), std::back_inserter(images));
    }
    return images;
  }

  Random random_{1};
  const WeightSpec spec_;
  const int columns_;
  const std::vector<Bf16> values_;
  const std::unique_ptr<Weight> weight_;
  DeviceMatrix<Bf16> x_;
  DeviceMatrix<Bf16> gathered_;
  DeviceMatrix<Bf16> scratch_;
  PartAdder adder_;
  DeviceMatrix<Bf16> out_;
  std::vector<std::vector<LowRank>> factors_;
  std::vector<int32_t> places_;
  DeviceMatrix<std::byte> images_;
  std::unique_ptr<Program> program_;
};

struct AdaptedCase {
  WeightSpec spec;
  std::vector<int> ends;
};

std::vector<AdaptedCase> AdaptedCases(bool gpu) {
  if (!gpu) {
    return {{{WeightUse::kPlain, 71, 37}, {33, 52, 71}},
            {{WeightUse::kGated, 42, 35}, {21, 42}},
            {{WeightUse::kSliced, 37, 45, {7, 7, 40, 45}}, {37}}};
  }
  return {{{WeightUse::kPlain, 200, 328}, {72, 136, 200}},
          {{WeightUse::kPlain, 1536, 4096}, {1024, 1280, 1536}},
          {{WeightUse::kGated, 208, 200}, {104, 208}},
          {{WeightUse::kGated, 7168, 1024}, {3584, 7168}},
          {{WeightUse::kSliced, 72, 328, {64, 64, 320, 328}}, {72}},
          {{WeightUse::kSliced, 2048, 5120, {2560, 5120}}, {2048}}};
}

std::vector<int> AnyAdapters(Random& random, int rows) {
  std::vector<int> adapters(rows);
  for (int& adapter : adapters) adapter = random.OneOf({kBase, 0, 1, 2});
  std::ranges::copy(std::vector{0, 1, 2, kBase}, adapters.begin());
  return adapters;
}

TEST_P(KernelTest, AdaptersAreAccurateAndRowInvariantAndLeaveOtherRowsAlone) {
  const int most = gpu() ? 600 : 21;
  for (const auto& [spec, ends] : AdaptedCases(gpu())) {
    SCOPED_TRACE(fmt::format("{} outputs, {} inputs", spec.outputs, spec.inputs));
    AdapterRig rig(backend(), spec, ends, most);
    const int columns = rig.columns();
    Random random(2);
    const std::vector<Bf16> x = random.Normal(int64_t{most} * spec.inputs);
    const std::vector<int> adapters = AnyAdapters(random, most);
    const std::vector<Bf16> all = rig.Run(x, adapters);
    Witness(all);

    const std::vector<Bf16> base = WeightRig(backend(), rig.weight(), most).Run(x);
    for (int row = 0; row < most; ++row) {
      const auto got = RowsOf(all, columns, row);
      EXPECT_EQ(adapters[row] == kBase, !!SameBits(got, RowsOf(base, columns, row), columns));
      if (adapters[row] == kBase || (row > 8 && row < most - 4)) continue;
      EXPECT_TRUE(Near(got, rig.Exact(RowsOf(x, spec.inputs, row), adapters[row]))) << row;
    }
    for (const int rows : {1, 2, 9, 17, 64, 128, 250, 300}) {
      if (rows >= most) break;
      const int first = rows == 1 ? 0 : 1 + random.Below(most - rows);
      EXPECT_TRUE(SameBits(
          rig.Run(RowsOf(x, spec.inputs, first, rows), std::span(adapters).subspan(first, rows)),
          RowsOf(all, columns, first, rows), columns))
          << rows << " rows";
    }
    std::vector<Bf16> among_nans(3 * spec.inputs, kBf16NaN);
    std::ranges::copy(RowsOf(x, spec.inputs, 0), among_nans.begin() + spec.inputs);
    EXPECT_TRUE(SameBits(RowsOf(rig.Run(among_nans, std::vector(3, adapters[0])), columns, 1),
                         RowsOf(all, columns, 0), columns))
        << "between rows of NaN";
  }
}

TEST_P(KernelTest, AdaptersFollowTheRowsThatAreGathered) {
  constexpr int kRows = 20;
  constexpr int kFirstOutput = 13;
  const WeightSpec spec = {WeightUse::kGated, 64, 64};
  Random random(3);
  const std::vector<Bf16> x = random.Normal(kRows * spec.inputs);
  const std::vector<int> adapters = AnyAdapters(random, kRows);
  const std::vector<Bf16> all = AdapterRig(backend(), spec, {32, 64}, kRows).Run(x, adapters);
  AdapterRig gathering(backend(), spec, {32, 64}, kRows, /*gathers=*/true);
  EXPECT_TRUE(SameBits(gathering.Run(x, adapters, kFirstOutput),
                       RowsOf(all, 32, kFirstOutput, kRows - kFirstOutput), 32));
}

}  // namespace
}  // namespace reprise
