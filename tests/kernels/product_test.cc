#include <algorithm>
#include <cmath>

#include "tests/kernels/kernel_test.h"

namespace reprise {
namespace {

// One product, compiled for every row count. Its result has `columns` elements of type T a row.
template <typename T>
class ProductRig {
 public:
  using Call = std::function<void(Operations&, Matrix<Bf16> x, const Weight&, Matrix<T> out)>;

  ProductRig(Backend& backend, const WeightSpec& spec, int columns, int max_rows, const Call& call)
      : spec_(spec),
        columns_(columns),
        max_rows_(max_rows),
        operands_(
            MakeCancelling(random_, max_rows, spec.outputs,
                           spec.slice_ends.empty() ? std::vector{spec.inputs} : spec.slice_ends)),
        weight_(MakeFilledWeight(backend, spec, operands_.weight)),
        x_(backend, max_rows, spec.inputs),
        out_(backend, max_rows, columns) {
    program_ = Must(
        backend.Compile(SpecForRows(max_rows, kLogits ? max_rows : 1), [=, this](Operations& ops) {
          const int rows = kLogits ? ops.outputs() : ops.rows();
          if (rows > 0) call(ops, x_.Top(rows), *weight_, out_.Top(rows));
        }));
  }

  std::vector<Bf16> OrdinaryRows(int rows) {
    return random_.Normal(int64_t{rows} * spec_.inputs, 2 / std::sqrt(spec_.inputs + 1.0F));
  }

  std::vector<T> Run(std::span<const Bf16> x, int rows) {
    x_.Upload(x);
    out_.Poison(rows);
    RunStep(*program_, PlanOfRows(rows, kLogits ? rows : 0));
    return out_.Download(rows);
  }

  ExactRow Product(std::span<const Bf16> x, int begin = 0, int end = -1) const {
    return ExactProduct(operands_.weight, spec_.outputs, x, begin, end < 0 ? spec_.inputs : end);
  }

  // Checks a few rows against `exact`, which is given a row of x.
  std::vector<T> CheckAccuracy(const std::function<ExactRow(std::span<const Bf16>)>& exact) {
    constexpr int kRows = 19;
    const std::vector<Bf16> x = OrdinaryRows(kRows);
    std::vector<T> out = Run(x, kRows);
    for (int row = 0; row < kRows; row += 3) {
      EXPECT_TRUE(Near(RowsOf(out, columns_, row), exact(RowsOf(x, spec_.inputs, row))))
          << "row " << row;
    }
    return out;
  }

  // Runs all rows at once, then windows of them, which gives each row other neighbours and
  // another place in its tile.
  std::vector<T> CheckInvariance(const std::vector<int>& row_counts) {
    std::vector<T> all = Run(operands_.x, max_rows_);
    if (spec_.inputs >= 64) {
      EXPECT_GT(NonzeroShare(all), 0.5) << "the sums hardly round, so their order would not show";
    }
    for (const int rows : row_counts) {
      if (rows >= max_rows_) break;
      const int first = 1 + random_.Below(max_rows_ - rows);
      EXPECT_TRUE(SameBits(Run(RowsOf(operands_.x, spec_.inputs, first, rows), rows),
                           RowsOf(all, columns_, first, rows), columns_))
          << rows << " rows";
    }
    std::vector<Bf16> among_nans(3 * spec_.inputs, kBf16NaN);
    std::ranges::copy(RowsOf(operands_.x, spec_.inputs, 0), among_nans.begin() + spec_.inputs);
    EXPECT_TRUE(
        SameBits(RowsOf(Run(among_nans, 3), columns_, 1), RowsOf(all, columns_, 0), columns_))
        << "between rows of NaN";
    return all;
  }

 private:
  static constexpr bool kLogits = std::is_same_v<T, float>;

  Random random_{1};
  WeightSpec spec_;
  int columns_;
  int max_rows_;
  CancellingOperands operands_;
  std::unique_ptr<Weight> weight_;
  DeviceMatrix<Bf16> x_;
  DeviceMatrix<T> out_;
  std::unique_ptr<Program> program_;
};

// Pairs of outputs and inputs.
using Shapes = std::vector<std::pair<int, int>>;

std::string NameOf(const WeightSpec& spec) {
  return fmt::format("{} outputs, {} inputs, {} slices", spec.outputs, spec.inputs,
                     spec.slice_ends.size());
}

TEST_P(KernelTest, MultiplyIsAccurateAndRowInvariant) {
  const Shapes shapes = gpu() ? Shapes{{8, 8}, {200, 328}, {960, 576}, {3072, 4096}}
                              : Shapes{{1, 1}, {37, 131}, {176, 192}};
  for (const auto& [outputs, inputs] : shapes) {
    const WeightSpec spec{WeightUse::kPlain, outputs, inputs};
    SCOPED_TRACE(NameOf(spec));
    ProductRig<Bf16> rig(backend(), spec, outputs, RowCounts().back(), &Operations::Multiply);
    Witness(rig.CheckAccuracy([&](auto x) { return rig.Product(x); }));
    Witness(rig.CheckInvariance(RowCounts()));
  }
}

TEST_P(KernelTest, MultiplyGatedIsAccurateAndRowInvariant) {
  const Shapes shapes = gpu() ? Shapes{{2 * 8, 8}, {2 * 200, 328}, {2 * 1536, 2048}}
                              : Shapes{{2 * 1, 3}, {2 * 21, 131}, {2 * 80, 192}};
  for (const auto& [outputs, inputs] : shapes) {
    for (const Activation activation :
         {Activation::kSilu, Activation::kGeluTanh, Activation::kClampedSwish}) {
      const WeightSpec spec{
          .use = WeightUse::kGated, .outputs = outputs, .inputs = inputs, .activation = activation};
      SCOPED_TRACE(NameOf(spec));
      const DeviceMatrix<Bf16> scratch(backend(), RowCounts().back(), outputs);
      ProductRig<Bf16> rig(backend(), spec, outputs / 2, RowCounts().back(),
                           [&](Operations& ops, auto x, const Weight& weight, auto out) {
                             ops.MultiplyGated(x, weight, scratch.data(), out);
                           });
      Witness(rig.CheckAccuracy(
          [&](auto x) { return ExactGate(Rounded(rig.Product(x)), activation); }));
      Witness(rig.CheckInvariance(RowCounts()));
    }
  }
}

TEST_P(KernelTest, MultiplyLogitsIsAccurateAndRowInvariant) {
  const Shapes shapes =
      gpu() ? Shapes{{5, 8}, {1001, 328}, {8200, 2048}} : Shapes{{5, 2}, {203, 131}};
  for (const auto& [outputs, inputs] : shapes) {
    const WeightSpec spec{WeightUse::kVocabulary, outputs, inputs};
    SCOPED_TRACE(NameOf(spec));
    ProductRig<float> rig(backend(), spec, outputs, 300, &Operations::MultiplyLogits);
    Witness(rig.CheckAccuracy([&](auto x) { return rig.Product(x); }));
    Witness(rig.CheckInvariance(RowCounts()));
  }
}

// Even slices, uneven ones, empty ones first, between and last, one alone, and only empty ones.
std::vector<WeightSpec> SlicedSpecs(bool gpu) {
  const auto sliced = [](int outputs, const std::vector<int>& ends) {
    return WeightSpec{WeightUse::kSliced, outputs, ends.back(), ends};
  };
  if (gpu) {
    return {sliced(2048, {1024, 2048, 3072, 4096}), sliced(576, {192, 320, 448, 584}),
            sliced(200, {0, 128, 128, 192, 192}), sliced(1024, {1024}), sliced(64, {0, 0})};
  }
  return {sliced(80, {64, 128, 192, 256}), sliced(37, {0, 65, 65, 66, 131, 131}), sliced(16, {96}),
          sliced(5, {0, 0})};
}

TEST_P(KernelTest, SlicesAreAccurateRowInvariantAndAddUp) {
  const int max_rows = RowCounts().back();
  for (const WeightSpec& spec : SlicedSpecs(gpu())) {
    SCOPED_TRACE(NameOf(spec));
    const int slices = std::ssize(spec.slice_ends);
    const int outputs = spec.outputs;
    DeviceMatrix<Bf16> parts(backend(), slices * max_rows, outputs);
    const PartAdder adder(backend(), max_rows, outputs);
    const auto added = [&](bool may_add) {
      return [&, may_add](Operations& ops, Matrix<Bf16> x, const Weight& weight, Matrix<Bf16> out) {
        const Parts made = ops.MultiplySliced(x, weight, may_add, parts.data());
        EXPECT_TRUE(made.count == slices || (may_add && made.count == 1));
        adder.Add(ops, made, out);
      };
    };
    ProductRig<Bf16> apart(backend(), spec, outputs, max_rows, added(false));
    ProductRig<Bf16> together(backend(), spec, outputs, max_rows, added(true));
    const std::vector<Bf16> sums = apart.CheckInvariance(RowCounts());
    EXPECT_TRUE(SameBits(together.CheckInvariance(RowCounts()), sums, outputs)) << "with may_add";
    Witness(sums);

    // With the most rows nothing is rounded up, so the parts lie at known places.
    const std::vector<Bf16> x = apart.OrdinaryRows(max_rows);
    const std::vector<Bf16> added_early = together.Run(x, max_rows);
    parts.Poison();
    EXPECT_TRUE(SameBits(apart.Run(x, max_rows), added_early, outputs)) << "with may_add";
    const std::vector<Bf16> each = parts.Download(slices * max_rows);
    for (int slice = 0; slice < slices; ++slice) {
      const int begin = slice == 0 ? 0 : spec.slice_ends[slice - 1];
      const int end = spec.slice_ends[slice];
      for (const int row : {0, 9, 130, max_rows - 1}) {
        const std::span part = RowsOf(each, outputs, slice * max_rows + row);
        EXPECT_TRUE(begin == end
                        ? SameBits(part, std::vector<Bf16>(outputs), outputs)
                        : Near(part, apart.Product(RowsOf(x, spec.inputs, row), begin, end)))
            << "slice " << slice << ", row " << row;
      }
    }
  }
}

// Tensor parallelism rests on this and the next case.
TEST_P(KernelTest, ASliceAloneEqualsTheSameSliceAmongOthers) {
  constexpr int kRows = 16;
  constexpr int kOutputs = 200;
  const std::vector<int> ends = {192, 320, 576};
  Random random(2);
  const CancellingOperands whole = MakeCancelling(random, kRows, kOutputs, ends);
  const auto run = [&](int begin, const std::vector<int>& slice_ends) {
    const int inputs = slice_ends.back();
    const auto columns = [&](const std::vector<Bf16>& matrix) {
      std::vector<Bf16> cut;
      for (auto row = matrix.begin(); row != matrix.end(); row += ends.back()) {
        cut.insert(cut.end(), row + begin, row + begin + inputs);
      }
      return cut;
    };
    const std::unique_ptr<Weight> weight = MakeFilledWeight(
        backend(), {WeightUse::kSliced, kOutputs, inputs, slice_ends}, columns(whole.weight));
    DeviceMatrix<Bf16> x(backend(), kRows, inputs);
    const DeviceMatrix<Bf16> parts(backend(), std::ssize(slice_ends) * kRows, kOutputs);
    const auto program = Must(backend().Compile(SpecForRows(kRows), [&](Operations& ops) {
      ops.MultiplySliced(x.Top(ops.rows()), *weight, false, parts.data());
    }));
    x.Upload(columns(whole.x));
    RunStep(*program, PlanOfRows(kRows));
    return parts.Download(std::ssize(slice_ends) * kRows);
  };
  EXPECT_TRUE(SameBits(run(192, {128}), RowsOf(run(0, ends), kOutputs, kRows, kRows), kOutputs));
}

TEST_P(KernelTest, AShardOfTheOutputsEqualsThoseOutputsOfTheWhole) {
  constexpr int kRows = 16;
  constexpr int kInputs = 1024;
  constexpr int kOutputs = 520;
  Random random(3);
  const CancellingOperands whole = MakeCancelling(random, kRows, kOutputs, std::vector{kInputs});
  const auto run = [&](int first, int outputs) {
    const std::unique_ptr<Weight> weight =
        MakeFilledWeight(backend(), {WeightUse::kPlain, outputs, kInputs},
                         RowsOf(whole.weight, kInputs, first, outputs));
    DeviceMatrix<Bf16> x(backend(), kRows, kInputs);
    const DeviceMatrix<Bf16> out(backend(), kRows, outputs);
    const auto program = Must(backend().Compile(SpecForRows(kRows), [&](Operations& ops) {
      ops.Multiply(x.Top(ops.rows()), *weight, out.Top(ops.rows()));
    }));
    x.Upload(whole.x);
    RunStep(*program, PlanOfRows(kRows));
    return out.Download(kRows);
  };
  const std::vector<Bf16> all = run(0, kOutputs);
  const std::vector<Bf16> shard = run(136, 72);
  for (int row = 0; row < kRows; ++row) {
    EXPECT_TRUE(SameBits(RowsOf(shard, 72, row), RowsOf(all, kOutputs, row).subspan(136, 72), 72));
  }
}

TEST_P(KernelTest, MultiplyHeadsIsAccurateAndRowInvariant) {
  using Specs = std::vector<WeightSpec>;
  const int max_rows = RowCounts().back();
  for (const WeightSpec& spec : gpu() ? Specs{{.outputs = 512, .inputs = 64, .experts = 3},
                                              {.outputs = 256, .inputs = 512, .experts = 20}}
                                      : Specs{{.outputs = 37, .inputs = 71, .experts = 3}}) {
    const int stride = spec.inputs + 64;
    const int columns = spec.experts * stride + 128;
    Random random(21);
    const std::vector<Bf16> values = random.Normal(int64_t{spec.rows()} * spec.inputs);
    const std::vector<Bf16> x = random.Normal(int64_t{max_rows} * columns);
    const auto weight = MakeFilledWeight(backend(), spec, values);
    DeviceMatrix<Bf16> in(backend(), max_rows, columns);
    DeviceMatrix<Bf16> out(backend(), max_rows, spec.rows());
    const auto program = Must(backend().Compile(SpecForRows(max_rows), [&](Operations& ops) {
      ops.MultiplyHeads(in.Top(ops.rows()), stride, *weight, out.Top(ops.rows()));
    }));
    const auto run = [&](int first, int rows) {
      in.Upload(RowsOf(x, columns, first, rows));
      out.Poison(rows);
      RunStep(*program, PlanOfRows(rows));
      return out.Download(rows);
    };
    const std::vector<Bf16> all = run(0, max_rows);
    Witness(all);
    for (int head = 0; head < spec.experts; ++head) {
      const int row = random.Below(max_rows);
      EXPECT_TRUE(Near(RowsOf(all, spec.outputs, row * spec.experts + head),
                       ExactProduct(RowsOf(values, spec.outputs * spec.inputs, head), spec.outputs,
                                    RowsOf(x, columns, row).subspan(head * stride, spec.inputs), 0,
                                    spec.inputs)));
    }
    for (const int rows : RowCounts()) {
      const int first = random.Below(max_rows - rows + 1);
      EXPECT_TRUE(SameBits(run(first, rows), RowsOf(all, spec.rows(), first, rows), spec.rows()))
          << rows;
    }
  }
}

}  // namespace
}  // namespace reprise
