// A quantised weight must give the bits of the bf16 weight that it widens to. Its accuracy and row
// invariance then follow from that weight's.
#include "tests/kernels/kernel_test.h"
#include "tests/kernels/weight_rig.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

const WeightSpec kSomeFp8Weight{.outputs = 128, .inputs = 128, .format = WeightFormat::kFp8};
const WeightSpec kSomeNvfp4Weight{.outputs = 128, .inputs = 128, .format = WeightFormat::kNvfp4};

// Runs the product that suits the twins' use on each, and compares them at each row count.
void ExpectTwinsAgree(Backend& backend, const Twins& twins, const std::vector<int>& row_counts) {
  WeightRig narrow(backend, *twins.narrow, row_counts.back());
  WeightRig wide(backend, *twins.wide, row_counts.back());
  Random random(11);
  for (const int rows : row_counts) {
    const std::vector<Bf16> x = random.Normal(int64_t{rows} * twins.wide->spec().inputs);
    const std::vector<Bf16> expected = wide.Run(x);
    EXPECT_GT(NonzeroShare(expected), 0.9);
    ASSERT_TRUE(SameBits(narrow.Run(x), expected, wide.columns())) << rows << " rows";
  }
}

void ExpectProductsEqualWidenedOnes(Backend& backend, WeightFormat format, bool gpu,
                                    const std::vector<int>& row_counts) {
  std::vector<WeightSpec> specs = {{WeightUse::kPlain, 72, 320},
                                   {WeightUse::kGated, 2 * 24, 256},
                                   {WeightUse::kSliced, 40, 448, {0, 256, 256, 384, 448, 448}}};
  const int ragged = 3 * (format == WeightFormat::kMxfp4 ? kMxfp4Block : kNvfp4Block);
  if (gpu) {
    specs.insert(specs.end(), {{WeightUse::kSliced, 40, 128 + ragged, {128, 128 + ragged}},
                               {WeightUse::kSliced, 200, 1344, {768, 1344}},
                               {WeightUse::kPlain, 3072, 4096},
                               {WeightUse::kGated, 2 * 1536, 2048},
                               {WeightUse::kSliced, 2048, 4096, {1024, 2048, 3072, 4096}}});
  } else if (format == WeightFormat::kFp8) {
    specs.push_back({WeightUse::kPlain, 5, 129});
  } else {
    specs.push_back({WeightUse::kSliced, 5, 128 + ragged, {ragged / 3, 128 + ragged}});
  }
  for (const WeightSpec& spec : specs) {
    SCOPED_TRACE(fmt::format("{} outputs, {} inputs", spec.outputs, spec.inputs));
    ExpectTwinsAgree(backend, MakeTwins(backend, spec, format), row_counts);
  }
}

TEST_P(KernelTest, Fp8ProductsEqualThoseOfTheWidenedWeights) {
  ExpectProductsEqualWidenedOnes(backend(), WeightFormat::kFp8, gpu(), RowCounts());
}

TEST_P(KernelTest, Nvfp4ProductsEqualThoseOfTheWidenedWeights) {
  ExpectProductsEqualWidenedOnes(backend(), WeightFormat::kNvfp4, gpu(), RowCounts());
}

TEST_P(KernelTest, Mxfp4ProductsEqualThoseOfTheWidenedWeights) {
  ExpectProductsEqualWidenedOnes(backend(), WeightFormat::kMxfp4, gpu(), RowCounts());
}

TEST_P(KernelTest, Int4ProductsEqualThoseOfTheWidenedWeights) {
  for (const int block : {16, 32, 64, 128}) {
    const int cut = gpu() ? std::max(block, 64) : block;
    std::vector<WeightSpec> specs = {{WeightUse::kPlain, 72, 3 * block},
                                     {WeightUse::kGated, 2 * 24, 256},
                                     {WeightUse::kSliced, gpu() ? 40 : 5, 384, {0, cut, cut, 384}}};
    if (gpu()) specs.push_back({WeightUse::kSliced, 1024, 2048, {512, 2048}});
    for (WeightSpec spec : specs) {
      SCOPED_TRACE(fmt::format("blocks of {}, {} outputs", block, spec.outputs));
      spec.int4_block = block;
      ExpectTwinsAgree(backend(), MakeTwins(backend(), spec, WeightFormat::kInt4), RowCounts());
    }
  }
}

// `widened(row, column)` is what the weight should hold, which is within `error` of the tensor.
void ExpectRandomWeight(Backend& backend, const WeightSpec& spec, const RandomTensor& source,
                        const std::function<Bf16(int, int)>& widened, float error) {
  std::vector<Bf16> values;
  for (int row = 0; row < spec.outputs; ++row) {
    for (int column = 0; column < spec.inputs; ++column) {
      values.push_back(widened(row, column));
      ASSERT_NEAR(ToFloat(values.back()), ToFloat(source.At(row, column)), error);
    }
  }
  const Twins twins{
      Must(backend.MakeWeight(spec)),
      MakeFilledWeight(backend, {.outputs = spec.outputs, .inputs = spec.inputs}, values)};
  ASSERT_OK(twins.narrow->Randomize(0, spec.outputs, source));
  ExpectTwinsAgree(backend, twins, {16});
}

constexpr RandomTensor kSource{.key = 12, .deviation = 0.3F, .first_index = 6, .row_stride = 1000};

TEST_P(KernelTest, RandomFp8WeightsFollowTheirTensor) {
  const auto widened = [](int row, int column) {
    return WidenFp8(kSource.Fp8At(row, column), kSource.fp8_scale());
  };
  ExpectRandomWeight(backend(), kSomeFp8Weight, kSource, widened, 0.16F * kSource.deviation);
}

TEST_P(KernelTest, RandomNvfp4WeightsFollowTheirTensor) {
  const auto widened = [](int row, int column) {
    const uint32_t code = kSource.Nvfp4At(row, column / 2).bits >> (column % 2 * 4);
    return WidenNvfp4(code, ToFp8(1), kSource.nvfp4_scale());
  };
  ExpectRandomWeight(backend(), kSomeNvfp4Weight, kSource, widened, 0.53F * kSource.deviation);
}

TEST_P(KernelTest, RandomMxfp4WeightsFollowTheirTensor) {
  const auto widened = [](int row, int column) {
    const uint32_t code = kSource.Mxfp4At(row, column / 2).bits >> (column % 2 * 4);
    return WidenMxfp4(code, kSource.mxfp4_scale());
  };
  ExpectRandomWeight(backend(), {.outputs = 128, .inputs = 128, .format = WeightFormat::kMxfp4},
                     kSource, widened, 0.53F * kSource.deviation);
}

TEST_P(KernelTest, RandomInt4WeightsFollowTheirTensor) {
  const auto widened = [](int row, int column) {
    const uint32_t code = kSource.Int4At(row, column / 2).bits >> (column % 2 * 4);
    return WidenInt4(code, kInt4Middle, kSource.int4_scale());
  };
  ExpectRandomWeight(backend(), {.outputs = 128, .inputs = 128, .format = WeightFormat::kInt4},
                     kSource, widened, 0.27F * kSource.deviation);
}

TEST_P(KernelTest, AQuantisedFormatIsRefusedWhereItCannotServe) {
  for (WeightSpec spec : {kSomeFp8Weight, kSomeNvfp4Weight}) {
    const auto refused = FailsWith(absl::StatusCode::kUnimplemented, "");
    spec.use = WeightUse::kVocabulary;
    EXPECT_THAT(backend().MakeWeight(spec).status(), refused);
    spec.use = WeightUse::kSliced;
    spec.slice_ends = {spec.block() / 2, 128};
    EXPECT_THAT(backend().MakeWeight(spec).status(), refused);
  }
}

}  // namespace
}  // namespace reprise
