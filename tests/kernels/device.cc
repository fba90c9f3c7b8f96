#include "tests/kernels/device.h"

#include <numeric>
#include <stdexcept>

#include "tests/kernels/inputs.h"

namespace reprise {
namespace {

constexpr int kPlainPageTokens = 64;

int PlainPages(int rows) { return (rows + kPlainPageTokens - 1) / kPlainPageTokens; }

Fp8 AnyFp8(Random& random) {
  return {static_cast<uint8_t>(random.Below(0x7F) + random.OneOf({0, 0x80}))};
}

// These four also append the rows to `widened`.
void WriteRandomFp8(Random& random, Weight& weight, int first, int rows, int scale_rows,
                    std::vector<Bf16>& widened) {
  const int inputs = weight.spec().inputs;
  const int blocks = weight.spec().scales_per_row();
  std::vector<float> scales;
  for (int row = first; row < first + rows; ++row) {
    std::ranges::copy(Random(row / scale_rows).NormalFloats(blocks, 1e-3F),
                      std::back_inserter(scales));
  }
  std::vector<Fp8> values(rows * inputs);
  for (int i = 0; i < rows * inputs; ++i) {
    values[i] = AnyFp8(random);
    widened.push_back(WidenFp8(values[i], scales[i / inputs * blocks + i % inputs / kFp8Block]));
  }
  Must(weight.WriteFp8(first, values, scales));
}

void WriteRandomInt4(Random& random, Weight& weight, int first, int rows,
                     std::vector<Bf16>& widened) {
  const int count = rows * weight.spec().inputs;
  const int block = weight.spec().block();
  const std::vector<float> scales = random.NormalFloats(count / block, 0.1F);
  std::vector<Int4Pair> values(count / 2);
  std::vector<uint8_t> zeros(scales.size());
  for (Int4Pair& pair : values) pair.bits = random.Below(256);
  for (uint8_t& zero : zeros) zero = random.Below(16);
  for (int i = 0; i < count; ++i) {
    widened.push_back(
        WidenInt4(values[i / 2].bits >> (i % 2 * 4), zeros[i / block], scales[i / block]));
  }
  Must(weight.WriteInt4(first, values, scales, zeros));
}

void WriteRandomNvfp4(Random& random, Weight& weight, int first, int rows,
                      std::vector<Bf16>& widened) {
  const int count = rows * weight.spec().inputs;
  const float tensor_scale = random.NormalFloats(1, 1e-3F)[0];
  std::vector<Fp4Pair> values(count / 2);
  std::vector<Fp8> scales(count / kNvfp4Block);
  for (Fp4Pair& pair : values) pair.bits = random.Below(256);
  for (Fp8& scale : scales) scale = AnyFp8(random);
  for (int i = 0; i < count; ++i) {
    widened.push_back(
        WidenNvfp4(values[i / 2].bits >> (i % 2 * 4), scales[i / kNvfp4Block], tensor_scale));
  }
  Must(weight.WriteNvfp4(first, values, scales, tensor_scale));
}

void WriteRandomMxfp4(Random& random, Weight& weight, int first, int rows,
                      std::vector<Bf16>& widened) {
  const int count = rows * weight.spec().inputs;
  std::vector<Fp4Pair> values(count / 2);
  std::vector<PowerOfTwo> scales(count / kMxfp4Block);
  for (Fp4Pair& pair : values) pair.bits = random.Below(256);
  for (PowerOfTwo& scale : scales) {  // Were many of them large, gates would underflow to zero.
    scale.bits = random.Below(200) == 0 ? random.OneOf({0, 1, 129}) : 116 + random.Below(8);
  }
  for (int i = 0; i < count; ++i) {
    widened.push_back(WidenMxfp4(values[i / 2].bits >> (i % 2 * 4), scales[i / kMxfp4Block]));
  }
  Must(weight.WriteMxfp4(first, values, scales));
}

}  // namespace

void Must(const Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

void PoisonBytes(Backend& backend, void* device, int64_t bytes) {
  if (bytes > 0) Must(backend.CopyToDevice(std::vector(bytes, std::byte{0xFF}), device));
}

void PartAdder::Add(Operations& ops, const Parts& parts, Matrix<Bf16> sum) const {
  const RmsNorm norm{.gain = zeros_.data(), .epsilon = 1};
  ops.Normalize(zeros_.Top(sum.rows), norm, sum);
  ops.AddAndNormalize(parts, sum, norm, unread_.Top(sum.rows));
}

std::unique_ptr<Weight> MakeFilledWeight(Backend& backend, const WeightSpec& spec,
                                         std::span<const Bf16> values) {
  std::unique_ptr<Weight> weight = Must(backend.MakeWeight(spec));
  if (values.empty()) return weight;
  // In two pieces, last first, cut off any tile's boundary, as a loader may.
  const int cut = spec.rows() / 3 | 1;
  Must(weight->Write(cut, values.subspan(int64_t{cut} * spec.inputs)));
  Must(weight->Write(0, values.first(int64_t{cut} * spec.inputs)));
  return weight;
}

Twins MakeTwins(Backend& backend, WeightSpec spec, WeightFormat format, int scale_rows) {
  Random random(spec.rows());
  spec.format = format;
  Twins twins{.narrow = Must(backend.MakeWeight(spec))};
  std::vector<Bf16> widened;
  for (int row = 0; row < spec.rows(); row += 37) {
    const int rows = std::min(37, spec.rows() - row);
    if (format == WeightFormat::kFp8) {
      WriteRandomFp8(random, *twins.narrow, row, rows, scale_rows, widened);
    } else if (format == WeightFormat::kInt4) {
      WriteRandomInt4(random, *twins.narrow, row, rows, widened);
    } else if (format == WeightFormat::kMxfp4) {
      WriteRandomMxfp4(random, *twins.narrow, row, rows, widened);
    } else {
      WriteRandomNvfp4(random, *twins.narrow, row, rows, widened);
    }
  }
  spec.format = WeightFormat::kBf16;
  spec.fp8_inputs = false;
  twins.wide = MakeFilledWeight(backend, spec, widened);
  return twins;
}

bool HasFp8Inputs(Backend& backend) {
  const Status made =
      backend
          .MakeWeight({.outputs = 8, .inputs = 8, .format = WeightFormat::kFp8, .fp8_inputs = true})
          .status();
  return !absl::IsUnimplemented(made);
}

ProgramSpec SpecForRows(int max_rows, int max_outputs) {
  return {.page_tokens = kPlainPageTokens,
          .pages = PlainPages(max_rows),
          .vocabulary = 8,
          .max_context = max_rows,
          .max_rows = max_rows,
          .max_sequences = 1,
          .max_outputs = max_outputs,
          .shapes = {.attention = {{.heads = 1, .kv_heads = 1, .head_dim = 64}}}};
}

StepPlan PlanOfRows(int rows, int outputs) {
  std::vector<int32_t> pages(PlainPages(rows));
  std::iota(pages.begin(), pages.end(), 0);
  StepPlan plan;
  AddSequence(plan, 0, std::vector<TokenId>(rows), pages);
  for (int row = 0; row < outputs; ++row) plan.outputs.push_back({.position = row});
  return plan;
}

void AddSequence(StepPlan& plan, int first_position, std::span<const TokenId> tokens,
                 std::span<const int32_t> pages) {
  plan.sequences.push_back({.first_position = first_position,
                            .rows = static_cast<int32_t>(tokens.size()),
                            .first_page = static_cast<int32_t>(plan.pages.size())});
  plan.tokens.insert(plan.tokens.end(), tokens.begin(), tokens.end());
  plan.pages.insert(plan.pages.end(), pages.begin(), pages.end());
}

std::vector<Pick> RunStep(Program& program, const StepPlan& plan) {
  Must(program.Launch(plan));
  return Must(program.Await());
}

std::vector<int> KvIndices(const Backend& backend, const KvLayout& layout) {
  std::vector<int> indices;
  for (int slot = 0; slot < layout.page_tokens; ++slot) {
    for (const KvPart part : {KvPart::kKey, KvPart::kValue}) {
      for (int dim = 0; dim < layout.attention.head_dim; ++dim) {
        indices.push_back(backend.KvIndex(layout, part, slot, dim));
      }
    }
  }
  return indices;
}

}  // namespace reprise
