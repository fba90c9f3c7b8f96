// A backend may fuse operations that follow one another, but only into the bits that they give
// apart.
#include <cmath>

#include "tests/kernels/kernel_test.h"

namespace reprise {
namespace {

// The end of one layer and the start of the next: a sliced product, the residual's norm, and a
// product of its result.
class Chain {
 public:
  struct Results {
    std::vector<Bf16> residual;
    std::vector<Bf16> normed;
    std::vector<Bf16> out;
  };

  // With `apart`, an operation on other memory comes between each two.
  Chain(Backend& backend, const Weight& sliced, const Weight& next, int max_rows, bool apart)
      : width_(sliced.spec().outputs),
        gain_(backend, Random(1).Normal(width_)),
        x_(backend, max_rows, sliced.spec().inputs),
        parts_(backend, std::ssize(sliced.spec().slice_ends) * max_rows, width_),
        residual_(backend, max_rows, width_),
        normed_(backend, max_rows, width_),
        out_(backend, max_rows, next.spec().outputs),
        other_(backend, max_rows, 8) {
    program_ = Must(backend.Compile(SpecForRows(max_rows), [&, apart](Operations& ops) {
      const int rows = ops.rows();
      const Parts parts = ops.MultiplySliced(x_.Top(rows), sliced, true, parts_.data());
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
  DeviceMatrix<Bf16> parts_;
  DeviceMatrix<Bf16> residual_;
  DeviceMatrix<Bf16> normed_;
  DeviceMatrix<Bf16> out_;
  DeviceMatrix<Bf16> other_;
  std::unique_ptr<Program> program_;
};

TEST_P(KernelTest, ASumItsNormAndTheNextProductAreEqualTogetherAndApart) {
  constexpr int kOutputs = 512;
  const int max_rows = gpu() ? 2300 : 9;  // So that a GPU's blocks take several tiles each.
  std::vector<int> row_counts = gpu() ? RowCounts() : std::vector{1};
  row_counts.push_back(max_rows);
  Random random(31);
  for (const int width : gpu() ? std::vector{4096, 2880, 9216} : std::vector{256}) {
    const int inputs = gpu() ? 1024 : 256;
    const auto sliced = MakeFilledWeight(
        backend(),
        {WeightUse::kSliced, width, inputs, {inputs / 4, inputs / 2, inputs * 3 / 4, inputs}},
        random.Normal(int64_t{width} * inputs, 1 / std::sqrt(static_cast<float>(inputs))));
    WeightSpec spec = {WeightUse::kPlain, kOutputs, width};
    spec.fp8_inputs = HasFp8Inputs(backend());
    const Twins next = MakeTwins(backend(), spec, WeightFormat::kFp8, width == 4096 ? 64 : 1);
    Chain together(backend(), *sliced, *next.narrow, max_rows, /*apart=*/false);
    Chain apart(backend(), *sliced, *next.narrow, max_rows, /*apart=*/true);
    for (const int rows : row_counts) {
      SCOPED_TRACE(fmt::format("{} rows of {}", rows, width));
      const std::vector<Bf16> x = random.Normal(int64_t{rows} * inputs);
      const std::vector<Bf16> residual = random.Normal(int64_t{rows} * width);
      const Chain::Results fused = together.Run(x, residual);
      const Chain::Results expected = apart.Run(x, residual);
      ASSERT_TRUE(std::isfinite(ToFloat(expected.out.back())));
      ASSERT_TRUE(SameBits(fused.residual, expected.residual, width));
      ASSERT_TRUE(SameBits(fused.normed, expected.normed, width));
      ASSERT_TRUE(SameBits(fused.out, expected.out, kOutputs));
    }
  }
}

}  // namespace
}  // namespace reprise
