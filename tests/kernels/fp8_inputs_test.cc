// Products whose inputs are rounded to FP8 too. The bf16 product of the rounded operands is the
// judge.
#include <algorithm>
#include <cmath>
#include <iterator>

#include "tests/kernels/kernel_test.h"
#include "tests/kernels/weight_rig.h"

namespace reprise {
namespace {

// Blocks of very different sizes, so that a scale taken from another block or row shows.
std::vector<Bf16> UnevenInputs(Random& random, int rows, int columns) {
  std::vector<Bf16> x;
  for (int row = 0; row < rows; ++row) {
    for (int first = 0; first < columns; first += kFp8Block) {
      const float deviation = random.OneOf({0.3F, 1.0F, 2.5F}) * (row % 5 == 4 ? 1e-4F : 1);
      std::ranges::copy(random.Normal(std::min(kFp8Block, columns - first), deviation),
                        std::back_inserter(x));
    }
  }
  return x;
}

// Four significant bits, in steps of no less than 2^-9, with each block's largest value at 448.
std::vector<Bf16> RoundedInFloat64(std::span<const Bf16> row) {
  std::vector<Bf16> rounded;
  for (size_t first = 0; first < row.size(); first += kFp8Block) {
    const std::span block = row.subspan(first, std::min<size_t>(kFp8Block, row.size() - first));
    double top = 0;
    for (const Bf16 x : block) top = std::max<double>(top, std::abs(ToFloat(x)));
    const float to_code = 448 / static_cast<float>(top);
    for (const Bf16 x : block) {
      const double code = ToFloat(x) * to_code;
      const double step = std::ldexp(1, std::max(std::ilogb(code + 1e-30), -6) - 3);
      rounded.push_back(ToBf16(static_cast<float>(std::nearbyint(code / step) * step * top / 448)));
    }
  }
  return rounded;
}

TEST_P(KernelTest, ProductsWithFp8InputsAreAccurateAndRowInvariant) {
  if (!HasFp8Inputs(backend())) GTEST_SKIP() << "FP8 inputs need Hopper's kernels";
  std::vector<WeightSpec> specs = {{WeightUse::kPlain, 200, 328},
                                   {WeightUse::kGated, 2 * 104, 256},
                                   {WeightUse::kSliced, 136, 448, {0, 256, 256, 384, 448, 448}}};
  if (gpu()) {
    specs.insert(specs.end(), {{WeightUse::kPlain, 6144, 2048},
                               {WeightUse::kGated, 2 * 3072, 1024},
                               {WeightUse::kSliced, 2048, 4096, {1024, 2048, 3072, 4096}}});
  }
  const int most = gpu() ? RowCounts().back() : 33;
  Random random(21);
  for (size_t i = 0; i < (gpu() ? 2 : 1) * specs.size(); ++i) {
    WeightSpec spec = specs[i % specs.size()];
    const int scale_rows = i < specs.size() ? 1 : 64;  // A GPU has a kernel for each.
    SCOPED_TRACE(fmt::format("{} outputs, {} inputs", spec.outputs, spec.inputs));
    spec.fp8_inputs = true;
    const Twins twins = MakeTwins(backend(), spec, WeightFormat::kFp8, scale_rows);
    WeightRig narrow(backend(), *twins.narrow, most);
    WeightRig wide(backend(), *twins.wide, 1);
    const int columns = narrow.columns();
    const std::vector<Bf16> x = UnevenInputs(random, most, spec.inputs);
    const std::vector<Bf16> all = narrow.Run(x);
    if (!gpu()) Witness(all);

    for (const int row : {0, 1, 4, 11, most / 2, most - 1}) {
      const std::span inputs = RowsOf(x, spec.inputs, row);
      const std::span result = RowsOf(all, columns, row);
      EXPECT_LT(RelativeDistance(result, wide.Run(RoundedInFloat64(inputs))), 0.01) << row;
      EXPECT_GT(RelativeDistance(result, wide.Run(inputs)), 0.01) << "x was not rounded";
    }
    for (const int rows : RowCounts()) {
      if (rows >= most) break;
      const int first = 1 + random.Below(most - rows);
      ASSERT_TRUE(SameBits(narrow.Run(RowsOf(x, spec.inputs, first, rows)),
                           RowsOf(all, columns, first, rows), columns))
          << rows << " rows";
    }

    std::vector<Bf16> odd(x.begin(), x.begin() + 4 * spec.inputs);
    odd[spec.inputs + 5] = kBf16NaN;
    odd[3 * spec.inputs - 1] = kBf16Infinity;
    std::fill(odd.begin() + 3 * spec.inputs, odd.end(), Bf16{});
    const std::vector<Bf16> out = narrow.Run(odd);
    EXPECT_TRUE(SameBits(RowsOf(out, columns, 0), RowsOf(all, columns, 0), columns));
    EXPECT_FALSE(std::isfinite(ToFloat(out[columns])));
    EXPECT_FALSE(std::isfinite(ToFloat(out[2 * columns])));
    EXPECT_EQ(NonzeroShare(RowsOf(out, columns, 3)), 0);
  }
}

}  // namespace
}  // namespace reprise
