// An FP8 weight must give the bits of the bf16 weight that it widens to. Its accuracy and row
// invariance then follow from that weight's.
#include "tests/kernels/kernel_test.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

const WeightSpec kSomeFp8Weight{.outputs = 128, .inputs = 128, .format = WeightFormat::kFp8};

// Runs the product that suits the twins' use on each, and compares them at each row count.
void ExpectTwinsAgree(Backend& backend, const Fp8Twins& twins, const std::vector<int>& row_counts) {
  const WeightSpec& spec = twins.wide->spec();
  const int max_rows = row_counts.back();
  const int columns = spec.use == WeightUse::kGated ? spec.outputs / 2 : spec.outputs;
  DeviceMatrix<Bf16> x(backend, max_rows, spec.inputs);
  const DeviceMatrix<Bf16> scratch(backend, (2 + std::ssize(spec.slice_ends)) * max_rows, columns);
  const PartAdder adder(backend, max_rows, columns);
  DeviceMatrix<Bf16> of_narrow(backend, max_rows, columns);
  const DeviceMatrix<Bf16> of_wide(backend, max_rows, columns);
  const auto multiply = [&](Operations& ops, const Weight& weight, Matrix<Bf16> out) {
    if (spec.use == WeightUse::kPlain) return ops.Multiply(x.Top(out.rows), weight, out);
    if (spec.use == WeightUse::kGated) {
      return ops.MultiplyGated(x.Top(out.rows), weight, scratch.data(), out);
    }
    adder.Add(ops, ops.MultiplySliced(x.Top(out.rows), weight, true, scratch.data()), out);
  };
  const auto program = Must(backend.Compile(SpecForRows(max_rows), [&](Operations& ops) {
    multiply(ops, *twins.narrow, of_narrow.Top(ops.rows()));
    multiply(ops, *twins.wide, of_wide.Top(ops.rows()));
  }));
  Random random(11);
  for (const int rows : row_counts) {
    x.Upload(random.Normal(int64_t{rows} * spec.inputs));
    of_narrow.Poison(rows);
    RunStep(*program, PlanOfRows(rows));
    const std::vector<Bf16> expected = of_wide.Download(rows);
    EXPECT_GT(NonzeroShare(expected), 0.9);
    ASSERT_TRUE(SameBits(of_narrow.Download(rows), expected, columns)) << rows << " rows";
  }
}

TEST_P(KernelTest, Fp8ProductsEqualThoseOfTheWidenedWeights) {
  if (LacksOnGpu(kSomeFp8Weight)) return;
  std::vector<WeightSpec> specs = {{WeightUse::kPlain, 72, 320},
                                   {WeightUse::kGated, 2 * 24, 256},
                                   {WeightUse::kSliced, 40, 456, {0, 256, 256, 384, 456, 456}}};
  if (gpu()) {
    specs.insert(specs.end(), {{WeightUse::kPlain, 3072, 4096},
                               {WeightUse::kGated, 2 * 1536, 2048},
                               {WeightUse::kSliced, 2048, 4096, {1024, 2048, 3072, 4096}}});
  } else {
    specs.push_back({WeightUse::kPlain, 5, 129});
  }
  for (const WeightSpec& spec : specs) {
    SCOPED_TRACE(fmt::format("{} outputs, {} inputs", spec.outputs, spec.inputs));
    ExpectTwinsAgree(backend(), MakeFp8Twins(backend(), spec), RowCounts());
  }
}

TEST_P(KernelTest, RandomFp8WeightsFollowTheirTensor) {
  if (LacksOnGpu(kSomeFp8Weight)) return;
  constexpr int kSide = 128;
  const RandomTensor source{.key = 12, .first_index = 5, .row_stride = 1000};
  std::vector<Bf16> widened;
  for (int i = 0; i < kSide * kSide; ++i) {
    widened.push_back(WidenFp8(source.Fp8At(i / kSide, i % kSide), source.fp8_scale()));
    ASSERT_NEAR(ToFloat(widened.back()), ToFloat(source.At(i / kSide, i % kSide)),
                source.deviation / 7);
  }
  const Fp8Twins twins{Must(backend().MakeWeight(kSomeFp8Weight)),
                       MakeFilledWeight(backend(), {.outputs = kSide, .inputs = kSide}, widened)};
  ASSERT_OK(twins.narrow->Randomize(0, kSide, source));
  ExpectTwinsAgree(backend(), twins, {16});
}

TEST_P(KernelTest, Fp8IsRefusedWhereItCannotServe) {
  WeightSpec spec = kSomeFp8Weight;
  spec.use = WeightUse::kVocabulary;
  EXPECT_THAT(backend().MakeWeight(spec).status(),
              FailsWith(absl::StatusCode::kUnimplemented, "FP8"));
  spec.use = WeightUse::kSliced;
  spec.slice_ends = {64, 128};
  EXPECT_THAT(backend().MakeWeight(spec).status(),
              FailsWith(absl::StatusCode::kUnimplemented, "FP8"));
}

}  // namespace
}  // namespace reprise
