// A backend may fuse operations that follow one another, but only into the bits that they give
// apart.
#include <algorithm>
#include <cmath>

#include "tests/kernels/kernel_test.h"

namespace reprise {
namespace {

// The end of one layer and the start of the next: a gated product, a sliced one, the residual's
// norm, and a product of its result.
class Chain {
 public:
  struct Results {
    std::vector<Bf16> residual;
    std::vector<Bf16> normed;
    std::vector<Bf16> out;
  };

  // With `apart`, an operation on other memory comes between each two.
  Chain(Backend& backend, const Weight& gated, const Weight& sliced, const Weight& next,
        int max_rows, bool apart)
      : width_(sliced.spec().outputs),
        gain_(backend, Random(1).Normal(width_)),
        x_(backend, max_rows, gated.spec().inputs),
        scratch_(backend, max_rows, gated.spec().outputs),
        gated_(backend, max_rows, sliced.spec().inputs),
        parts_(backend, std::ssize(sliced.spec().slice_ends) * max_rows, width_),
        residual_(backend, max_rows, width_),
        normed_(backend, max_rows, width_),
        out_(backend, max_rows, next.spec().outputs),
        other_(backend, max_rows, 8) {
    program_ = Must(backend.Compile(SpecForRows(max_rows), [&, apart](Operations& ops) {
      const int rows = ops.rows();
      ops.MultiplyGated(x_.Top(rows), gated, scratch_.data(), gated_.Top(rows));
      if (apart) ops.Scale(other_.Top(rows), 1);
      const Parts parts = ops.MultiplySliced(gated_.Top(rows), sliced, true, parts_.data());
      if (apart) ops.Scale(other_.Top(rows), 1);
      ops.AddAndNormalize(parts, residual_.Top(rows), {gain_.data(), 1e-5F}, normed_.Top(rows));
      if (apart) ops.Scale(other_.Top(rows), 1);
      ops.Multiply(normed_.Top(rows), next, out_.Top(rows));
    }));
  }

  Results Run(std::span<const Bf16> x, std::span<const Bf16> residual) {
    const int rows = std::ssize(residual) / width_;
    x_.Upload(x);
    residual_.Upload(residual);
    normed_.Poison(rows);
    out_.Poison(rows);
    RunStep(*program_, PlanOfRows(rows));
    return {residual_.Download(rows), normed_.Download(rows), out_.Download(rows)};
  }

 private:
  int width_;
  DeviceMatrix<Bf16> gain_;
  DeviceMatrix<Bf16> x_;
  DeviceMatrix<Bf16> scratch_;
  DeviceMatrix<Bf16> gated_;
  DeviceMatrix<Bf16> parts_;
  DeviceMatrix<Bf16> residual_;
  DeviceMatrix<Bf16> normed_;
  DeviceMatrix<Bf16> out_;
  DeviceMatrix<Bf16> other_;
  std::unique_ptr<Program> program_;
};

// The last row is for a subnormal residual, and in bf16 a subnormal sum. FP8 rounds it to zeros.
std::vector<Bf16> RowsWithATinyOne(Random& random, int rows, int columns, float tiny) {
  std::vector<Bf16> all = random.Normal(int64_t{rows} * columns);
  if (rows > 1) std::ranges::copy(random.Normal(columns, tiny), all.end() - columns);
  return all;
}

TEST_P(KernelTest, ProductsAndTheNormBetweenThemAreEqualTogetherAndApart) {
  struct Case {
    int width;
    bool fp8_ffn;
    int scale_rows;
  };
  constexpr int kInputs = 512;
  constexpr int kOutputs = 512;
  const int ffn = gpu() ? 1792 : 256;
  const std::vector<int> slice_ends =
      gpu() ? std::vector{512, 1024, 1408, ffn} : std::vector{128, ffn};
  const int max_rows = gpu() ? 2300 : 9;  // So that a GPU's blocks take several tiles each.
  std::vector<int> row_counts = gpu() ? RowCounts() : std::vector{1};
  row_counts.push_back(max_rows);
  const std::vector<Case> on_gpu = {
      {4096, false, 128}, {4096, true, 128}, {2880, true, 128}, {2880, false, 1}, {9216, false, 1}};
  Random random(31);
  for (const Case& test : gpu() ? on_gpu : std::vector<Case>{{256, false, 1}, {256, true, 1}}) {
    const int width = test.width;
    const auto make = [&](WeightSpec spec, bool fp8) {
      spec.fp8_inputs = fp8 && HasFp8Inputs(backend());
      Twins twins = MakeTwins(backend(), spec, WeightFormat::kFp8, test.scale_rows);
      return std::move(fp8 ? twins.narrow : twins.wide);
    };
    const auto gated = make({WeightUse::kGated, 2 * ffn, kInputs}, test.fp8_ffn);
    const auto sliced = make({WeightUse::kSliced, width, ffn, slice_ends}, test.fp8_ffn);
    const auto next = make({WeightUse::kPlain, kOutputs, width}, true);
    Chain together(backend(), *gated, *sliced, *next, max_rows, /*apart=*/false);
    Chain apart(backend(), *gated, *sliced, *next, max_rows, /*apart=*/true);
    for (const int rows : row_counts) {
      SCOPED_TRACE(fmt::format("{} rows of {}, FP8 {}", rows, width, test.fp8_ffn));
      const std::vector<Bf16> x = RowsWithATinyOne(random, rows, kInputs, 0x1p-64F);
      const std::vector<Bf16> residual = RowsWithATinyOne(random, rows, width, 0x1p-128F);
      const Chain::Results fused = together.Run(x, residual);
      const Chain::Results expected = apart.Run(x, residual);
      ASSERT_TRUE(std::isfinite(ToFloat(expected.out.front())));
      ASSERT_TRUE(SameBits(fused.residual, expected.residual, width));
      ASSERT_TRUE(SameBits(fused.normed, expected.normed, width));
      ASSERT_TRUE(SameBits(fused.out, expected.out, kOutputs));
    }
  }
}

}  // namespace
}  // namespace reprise
