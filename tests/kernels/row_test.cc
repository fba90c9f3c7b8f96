// The operations that take one row at a time: norms, and the way into the KV cache.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/numerics/soft_cap.h"
#include "tests/kernels/kernel_test.h"

namespace reprise {
namespace {

constexpr float kEpsilon = 1e-5F;

std::vector<int> NormWidths(bool gpu) {
  return gpu ? std::vector{8, 576, 4104, 8192, 18432} : std::vector{1, 37, 576};
}

TEST_P(KernelTest, NormalizeIsAccurateAndRowInvariant) {
  const int max_rows = RowCounts().back();
  for (const int width : NormWidths(gpu())) {
    SCOPED_TRACE(fmt::format("width {}", width));
    Random random(width);
    const std::vector<Bf16> gain = random.Normal(width);
    const DeviceMatrix<Bf16> device_gain(backend(), gain);
    DeviceMatrix<Bf16> in(backend(), max_rows, width);
    DeviceMatrix<Bf16> out(backend(), max_rows, width);
    const auto program = Must(backend().Compile(SpecForRows(max_rows), [&](Operations& ops) {
      ops.Normalize(in.Top(ops.rows()), {device_gain.data(), kEpsilon}, out.Top(ops.rows()));
    }));
    std::vector<Bf16> x = random.Normal(int64_t{max_rows} * width, 30);
    std::fill_n(x.begin(), width, Bf16{});
    std::ranges::copy(random.Normal(width, 1e-3F), x.begin() + width);  // Here epsilon counts.
    const auto run = [&](int first, int rows) {
      in.Upload(RowsOf(x, width, first, rows));
      out.Poison(rows);
      RunStep(*program, PlanOfRows(rows));
      return out.Download(rows);
    };

    const std::vector<Bf16> all = run(0, max_rows);
    Witness(all);
    for (const int row : {0, 1, 2, 100, max_rows - 1}) {
      EXPECT_TRUE(
          Near(RowsOf(all, width, row), ExactNorm(Exactly(RowsOf(x, width, row)), gain, kEpsilon)))
          << "row " << row;
    }
    for (const int rows : RowCounts()) {
      const int first = random.Below(max_rows - rows + 1);
      EXPECT_TRUE(SameBits(run(first, rows), RowsOf(all, width, first, rows), width)) << rows;
    }
  }
}

TEST_P(KernelTest, ANormMayAddOneToItsGainOrHaveNone) {
  constexpr int kRows = 8;
  constexpr int kWidth = 136;
  Random random(22);
  std::vector<Bf16> gains(2 * kWidth);  // The second row is the first plus 1, with no rounding.
  for (int i = 0; i < kWidth; ++i) {
    const float gain = static_cast<float>(random.Below(128) - 64) / 64;
    gains[i] = ToBf16(gain), gains[kWidth + i] = ToBf16(1 + gain);
  }
  const DeviceMatrix<Bf16> gain(backend(), gains);
  const std::vector<Bf16> x = random.Normal(kRows * kWidth);
  const auto normalized = [&](const RmsNorm& norm) {
    DeviceMatrix<Bf16> in(backend(), kRows, kWidth);
    DeviceMatrix<Bf16> out(backend(), kRows, kWidth);
    const auto program = Must(backend().Compile(SpecForRows(kRows), [&](Operations& ops) {
      ops.Normalize(in.Top(ops.rows()), norm, out.Top(ops.rows()));
    }));
    in.Upload(x);
    RunStep(*program, PlanOfRows(kRows));
    return out.Download(kRows);
  };
  EXPECT_TRUE(SameBits(normalized({gain.data(), kEpsilon, /*adds_one=*/true}),
                       normalized({gain.data() + kWidth, kEpsilon}), kWidth));
  EXPECT_TRUE(SameBits(normalized({}), x, kWidth));
}

TEST_P(KernelTest, ABiasJoinsTheRoundedSumOfParts) {
  constexpr int kRows = 8;
  constexpr int kWidth = 2120;
  const std::vector<Bf16> values = Random(25).Normal(2 * kRows * kWidth);
  const std::vector<Bf16> bias = Random(26).Normal(kWidth);
  DeviceMatrix<Bf16> parts(backend(), 2 * kRows, kWidth);
  const DeviceMatrix<Bf16> device_bias(backend(), bias);
  const DeviceMatrix<Bf16> sum(backend(), kRows, kWidth);
  const DeviceMatrix<Bf16> residual(backend(), kRows, kWidth);
  const PartAdder adder(backend(), kRows, kWidth);
  const auto program = Must(backend().Compile(SpecForRows(kRows), [&](Operations& ops) {
    const Parts biased{parts.Top(kRows), 2, device_bias.data()};
    ops.AddParts(biased, sum.Top(kRows));
    adder.Add(ops, biased, residual.Top(kRows));
  }));
  parts.Upload(values);
  RunStep(*program, PlanOfRows(kRows));
  std::vector<Bf16> expected(kRows * kWidth);
  for (int i = 0; i < kRows * kWidth; ++i) {
    const Bf16 added = ToBf16(ToFloat(values[i]) + ToFloat(values[kRows * kWidth + i]));
    expected[i] = ToBf16(ToFloat(added) + ToFloat(bias[i % kWidth]));
  }
  EXPECT_TRUE(SameBits(sum.Download(kRows), expected, kWidth));
  EXPECT_TRUE(SameBits(residual.Download(kRows), expected, kWidth));
}

TEST_P(KernelTest, CappedLogitsAreAccurateAndTheSameEverywhere) {
  constexpr int kRows = 8;
  constexpr int kWidth = 301;
  constexpr float kCap = 30;
  std::vector<float> values = Random(27).NormalFloats(kRows * kWidth, 40);
  std::ranges::copy(std::vector{0.0F, 1e-6F, 1e30F, -1e30F}, values.begin());
  DeviceMatrix<float> logits(backend(), kRows, kWidth);
  const auto program = Must(backend().Compile(
      SpecForRows(kRows), [&](Operations& ops) { ops.CapLogits(logits.Top(kRows), kCap); }));
  logits.Upload(values);
  RunStep(*program, PlanOfRows(kRows));
  for (int i = 0; const float capped : logits.Download(kRows)) {
    ASSERT_NEAR(capped, kCap * std::tanh(double{values[i]} / kCap), 1e-5);
    ASSERT_EQ(BitsOf(capped), BitsOf(SoftCapped(values[i++], kCap)));
  }
}

TEST_P(KernelTest, SpreadLogitsTakeTheirColumnsAndLeaveTheRestAbsent) {
  constexpr int kRows = 3;
  constexpr int kFew = 100;
  constexpr int kAll = 700;
  std::vector<int32_t> sources = Random(25).Shuffled(kAll);
  for (int32_t& source : sources) source = source < kFew ? source : -1;
  std::vector<float> values(kRows * kFew);
  std::iota(values.begin(), values.end(), -50.0F);
  const DeviceMatrix<int32_t> device_sources(backend(), sources);
  DeviceMatrix<float> few(backend(), kRows, kFew);
  DeviceMatrix<float> all(backend(), kRows, kAll);
  const auto program = Must(backend().Compile(SpecForRows(kRows), [&](Operations& ops) {
    ops.SpreadLogits(few.Top(kRows), device_sources.data(), all.Top(kRows));
  }));
  few.Upload(values);
  RunStep(*program, PlanOfRows(kRows));
  for (int i = 0; const float logit : all.Download(kRows)) {
    const int source = sources[i % kAll];
    ASSERT_EQ(logit, source < 0 ? kAbsentLogit : values[i / kAll * kFew + source]) << i;
    ++i;
  }
}

TEST_P(KernelTest, AddingPartsScalingAndCopyingColumnsAreExact) {
  constexpr int kRows = 8;
  constexpr int kWidth = 2120;
  constexpr int kCopied = 2080;
  constexpr float kFactor = 1.7F;
  DeviceMatrix<Bf16> parts(backend(), 3 * kRows, kWidth);
  DeviceMatrix<Bf16> sum(backend(), kRows, kWidth);
  DeviceMatrix<Bf16> out(backend(), kRows, kCopied + 16);
  const auto program = Must(backend().Compile(SpecForRows(kRows), [&](Operations& ops) {
    ops.AddParts({parts.Top(kRows), 3}, sum.Top(kRows));
    ops.Scale(sum.Top(kRows), kFactor);
    ops.CopyColumns(sum.Top(kRows), 24, kCopied, out.Top(kRows), 8);
  }));
  const std::vector<Bf16> values = Random(23).Normal(parts.size());
  std::vector<Bf16> expected = Random(24).Normal(out.size());
  parts.Upload(values);
  out.Upload(expected);
  RunStep(*program, PlanOfRows(kRows));
  for (int row = 0; row < kRows; ++row) {
    for (int i = 0; i < kCopied; ++i) {
      const auto part = [&](int p) { return ToFloat(values[(p * kRows + row) * kWidth + 24 + i]); };
      expected[row * (kCopied + 16) + 8 + i] =
          ToBf16(ToFloat(ToBf16(part(0) + part(1) + part(2))) * kFactor);
    }
  }
  EXPECT_TRUE(SameBits(out.Download(kRows), expected, kCopied + 16));
}

// The contract fixes every bit of the new residual. The norm is Normalize's, fused or not.
TEST_P(KernelTest, AddAndNormalizeAddsInOrderThenNormalizes) {
  constexpr int kRows = 64;
  for (const int width : NormWidths(gpu())) {
    for (const int count : {1, 4, 7}) {
      SCOPED_TRACE(fmt::format("width {}, {} parts", width, count));
      Random random(width + count);
      const DeviceMatrix<Bf16> gain(backend(), random.Normal(width));
      DeviceMatrix<Bf16> parts(backend(), count * kRows, width);
      DeviceMatrix<Bf16> residual(backend(), kRows, width);
      DeviceMatrix<Bf16> fused(backend(), kRows, width);
      const DeviceMatrix<Bf16> apart(backend(), kRows, width);
      const auto program = Must(backend().Compile(SpecForRows(kRows), [&](Operations& ops) {
        const int rows = ops.rows();
        const RmsNorm norm{gain.data(), kEpsilon};
        ops.AddAndNormalize({parts.Top(rows), count}, residual.Top(rows), norm, fused.Top(rows));
        ops.Normalize(residual.Top(rows), norm, apart.Top(rows));
      }));
      const int size = kRows * width;
      std::vector<Bf16> terms = random.Normal(int64_t{count} * size);
      for (int i = 0; count > 2 && i < size; i += 2) {  // These cancel, so that order shows.
        terms[i] = ToBf16(ToFloat(terms[i]) * 0x1p20F);
        terms[2 * size + i] = ToBf16(-ToFloat(terms[i]));
      }
      std::vector<Bf16> expected = random.Normal(size);
      parts.Upload(terms);
      residual.Upload(expected);
      fused.Poison();
      RunStep(*program, PlanOfRows(kRows));

      for (int i = 0; i < size; ++i) {
        float sum = 0;
        for (int part = 0; part < count; ++part) sum += ToFloat(terms[part * size + i]);
        expected[i] = ToBf16(ToFloat(expected[i]) + ToFloat(ToBf16(sum)));
      }
      EXPECT_TRUE(SameBits(residual.Download(kRows), expected, width));
      EXPECT_TRUE(SameBits(fused.Download(kRows), apart.Download(kRows), width));
    }
  }
}

// A GPU discards whole lines of its cache. These matrices start and end within lines, between
// values that a kernel has just written, which would be lost with them.
TEST_P(KernelTest, DisposingOfPartsChangesNoResultAndNoNeighbour) {
  constexpr int kRows = 64;
  constexpr int kCount = 3;
  constexpr int kGap = 8;
  for (const int width : {200, 1024}) {
    SCOPED_TRACE(fmt::format("width {}", width));
    Random random(width);
    const int size = kRows * width;
    // A gap, the parts, a gap, what they were made from, and a gap.
    const std::vector<Bf16> values = random.Normal((kCount + 1) * size + 3 * kGap);
    const int total = static_cast<int>(values.size());
    const DeviceMatrix<Bf16> original(backend(), values);
    const DeviceMatrix<Bf16> gain(backend(), random.Normal(width));
    const std::vector<Bf16> start = random.Normal(size);
    const auto run = [&](bool disposable) {
      DeviceMatrix<Bf16> memory(backend(), 1, total);
      DeviceMatrix<Bf16> residual(backend(), kRows, width);
      const DeviceMatrix<Bf16> normed(backend(), kRows, width);
      const auto program = Must(backend().Compile(SpecForRows(kRows), [&](Operations& ops) {
        const int rows = ops.rows();
        ops.CopyColumns({original.data(), 1, total}, 0, total, memory.Top(1), 0);
        const Matrix<Bf16> source = {memory.data() + kCount * size + 2 * kGap, rows, width};
        const Parts parts = {.first = {memory.data() + kGap, rows, width},
                             .count = kCount,
                             .disposable = disposable,
                             .made_from = {source}};
        ops.AddAndNormalize(parts, residual.Top(rows), {gain.data(), kEpsilon}, normed.Top(rows));
      }));
      memory.Poison();
      residual.Upload(start);
      RunStep(*program, PlanOfRows(kRows));
      return std::array{residual.Download(kRows), normed.Download(kRows), memory.Download(1)};
    };
    const auto [kept_residual, kept_normed, kept_memory] = run(false);
    const auto [residual, normed, memory] = run(true);
    EXPECT_TRUE(SameBits(kept_memory, values, total));
    EXPECT_TRUE(SameBits(residual, kept_residual, width));
    EXPECT_TRUE(SameBits(normed, kept_normed, width));
    for (const int gap : {0, kGap + kCount * size, total - kGap}) {
      EXPECT_TRUE(SameBits(RowsOf(memory, 1, gap, kGap), RowsOf(values, 1, gap, kGap), kGap))
          << gap;
    }
  }
}

// RotateAndStore for one sequence, whose pages are shuffled in a cache full of garbage.
class RotationRig {
 public:
  static constexpr int kContext = 300;

  RotationRig(Backend& backend, const AttentionShape& shape, int page_tokens, bool bias, bool norms)
      : layout_{shape, page_tokens, kContext / page_tokens + 3},
        indices_(KvIndices(backend, layout_)),
        bias_(bias ? random_.Normal(shape.qkv_columns()) : std::vector<Bf16>()),
        gains_(norms ? random_.Normal(3 * shape.head_dim) : std::vector<Bf16>()),
        table_(RandomRotations(shape.head_dim)),
        pages_(random_.Shuffled(layout_.pages)),
        garbage_(random_.Huge(layout_.layer_elements())),
        device_bias_(backend, bias_),
        device_gains_(backend, gains_),
        device_table_(backend, table_),
        cache_(backend, garbage_),
        qkv_(backend, kContext, shape.qkv_columns()) {
    HeadTransform transform{.bias = bias ? device_bias_.data() : nullptr,
                            .rotary_table = device_table_.data()};
    if (norms) {
      transform.query_norm = {device_gains_.data(), kEpsilon};
      transform.key_norm = {device_gains_.data() + shape.head_dim, kEpsilon};
      transform.value_norm = {device_gains_.data() + 2 * shape.head_dim, kEpsilon};
    }
    ProgramSpec spec = SpecForRows(kContext);
    spec.page_tokens = page_tokens;
    spec.pages = layout_.pages;
    spec.shapes.attention = {shape};
    program_ = Must(backend.Compile(spec, [=, this](Operations& ops) {
      ops.RotateAndStore(qkv_.Top(ops.rows()), transform, {layout_, cache_.data()});
    }));
    pages_.resize((kContext - 1) / page_tokens + 1);
  }

  // Returns the rows transformed: queries from the matrix, keys and values from the cache. Checks
  // that nothing else in the cache changed.
  std::vector<Bf16> Run(std::span<const Bf16> rows, int first_position) {
    const int heads = layout_.attention.heads;
    const int kv_heads = layout_.attention.kv_heads;
    const int head_dim = layout_.attention.head_dim;
    const int columns = layout_.attention.qkv_columns();
    const int count = std::ssize(rows) / columns;
    cache_.Upload(garbage_);
    qkv_.Upload(rows);
    StepPlan plan;
    AddSequence(plan, first_position, std::vector<TokenId>(count), pages_);
    RunStep(*program_, plan);

    std::vector<Bf16> out = qkv_.Download(count);
    std::vector<Bf16> cache = cache_.Download(1);
    for (int row = 0; row < count; ++row) {
      const int page = pages_[(first_position + row) / layout_.page_tokens];
      const int slot = (first_position + row) % layout_.page_tokens;
      for (int index = 0; index < 2 * kv_heads; ++index) {
        const int64_t block = layout_.BlockOffset(page, index % kv_heads);
        const int* places = &indices_[(2 * slot + index / kv_heads) * head_dim];
        for (int dim = 0; dim < head_dim; ++dim) {
          const int64_t at = block + places[dim];
          out[row * columns + (heads + index) * head_dim + dim] =
              std::exchange(cache[at], garbage_[at]);
        }
      }
    }
    EXPECT_TRUE(SameBits(cache, garbage_, layout_.block_elements())) << "in other slots";
    return out;
  }

  ExactRow Expected(std::span<const Bf16> row, int position) const {
    const int heads = layout_.attention.heads;
    const int kv_heads = layout_.attention.kv_heads;
    const int head_dim = layout_.attention.head_dim;
    ExactRow all = bias_.empty() ? Exactly(row) : ExactSum(Exactly(row), Exactly(bias_));
    for (int index = 0; index < heads + 2 * kv_heads; ++index) {
      const auto begin = all.begin() + index * head_dim;
      const int kind = index < heads ? 0 : 1 + (index - heads) / kv_heads;
      ExactRow head(begin, begin + head_dim);
      if (!gains_.empty()) head = ExactNorm(head, RowsOf(gains_, head_dim, kind), kEpsilon);
      if (kind < 2) head = ExactRotation(head, RowsOf(table_, head_dim, position));
      std::ranges::copy(head, begin);
    }
    return all;
  }

 private:
  std::vector<float> RandomRotations(int head_dim) {
    std::vector<float> table(kContext * head_dim);
    for (float& value : table) value = static_cast<float>(random_.Below(20001) - 10000) / 10000;
    return table;
  }

  Random random_{4};
  KvLayout layout_;
  std::vector<int> indices_;
  std::vector<Bf16> bias_;
  std::vector<Bf16> gains_;
  std::vector<float> table_;
  std::vector<int32_t> pages_;
  std::vector<Bf16> garbage_;
  DeviceMatrix<Bf16> device_bias_;
  DeviceMatrix<Bf16> device_gains_;
  DeviceMatrix<float> device_table_;
  DeviceMatrix<Bf16> cache_;
  DeviceMatrix<Bf16> qkv_;
  std::unique_ptr<Program> program_;
};

TEST_P(KernelTest, RotateAndStoreIsAccurateAndRowInvariant) {
  struct Variant {
    AttentionShape shape;
    int page_tokens;
    bool bias;
    bool norms;
  };
  std::vector<Variant> variants = {{{6, 2, 64}, 16, false, false}, {{7, 1, 64}, 256, true, false},
                                   {{2, 2, 128}, 64, false, true}, {{4, 1, 128}, 16, true, true},
                                   {{3, 3, 96}, 16, true, true},   {{2, 1, 256}, 32, true, true},
                                   {{2, 1, 512}, 16, false, true}};
  if (!gpu()) variants.push_back({{3, 3, 38}, 32, true, true});
  for (const auto& [shape, page_tokens, bias, norms] : variants) {
    SCOPED_TRACE(fmt::format("{} heads of {}", shape.heads, shape.head_dim));
    RotationRig rig(backend(), shape, page_tokens, bias, norms);
    Random random(5);
    const int columns = shape.qkv_columns();
    const std::vector<Bf16> qkv = random.Normal(RotationRig::kContext * columns);
    const std::vector<Bf16> all = rig.Run(qkv, 0);
    Witness(all);
    for (const int row : {0, 1, 15, 16, 77, 256, 299}) {
      EXPECT_TRUE(Near(RowsOf(all, columns, row), rig.Expected(RowsOf(qkv, columns, row), row)))
          << "position " << row;
    }
    for (const int rows : {1, 2, 7, 9, 33, 65, 129}) {
      const int first = random.Below(RotationRig::kContext - rows);
      EXPECT_TRUE(SameBits(rig.Run(RowsOf(qkv, columns, first, rows), first),
                           RowsOf(all, columns, first, rows), columns))
          << rows << " rows from " << first;
    }
  }
}

TEST_P(KernelTest, TheCacheTakesOnlyFiniteNumbers) {
  constexpr AttentionShape kShape{1, 1, 64};
  RotationRig rig(backend(), kShape, 16, false, false);
  std::vector<Bf16> row(kShape.qkv_columns(), kBf16NaN);
  row[128] = kBf16Infinity;
  row[129] = ToBf16(-INFINITY);
  std::vector<Bf16> expected(2 * 64);
  expected[64] = {0x7F7F};
  expected[65] = {0xFF7F};
  EXPECT_TRUE(SameBits(RowsOf(rig.Run(row, 5), 64, 1, 2), expected, 64));
}

}  // namespace
}  // namespace reprise
