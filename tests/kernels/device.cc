#include "tests/kernels/device.h"

#include <numeric>
#include <stdexcept>

#include "tests/kernels/inputs.h"

namespace reprise {
namespace {

constexpr int kPlainPageTokens = 64;

int PlainPages(int rows) { return (rows + kPlainPageTokens - 1) / kPlainPageTokens; }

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

Fp8Twins MakeFp8Twins(Backend& backend, WeightSpec spec) {
  Random random(spec.rows());
  const int blocks = spec.scales_per_row();
  const std::vector<float> scales = random.NormalFloats(int64_t{spec.rows()} * blocks, 1e-3F);
  std::vector<Fp8> values;
  std::vector<Bf16> widened;
  for (int row = 0; row < spec.rows(); ++row) {
    for (int column = 0; column < spec.inputs; ++column) {
      values.push_back({static_cast<uint8_t>(random.Below(0x7F) + random.OneOf({0, 0x80}))});
      widened.push_back(WidenFp8(values.back(), scales[row * blocks + column / kFp8Block]));
    }
  }
  Fp8Twins twins{.wide = MakeFilledWeight(backend, spec, widened)};
  spec.format = WeightFormat::kFp8;
  twins.narrow = Must(backend.MakeWeight(spec));
  for (int row = 0; row < spec.rows(); row += 37) {
    const int rows = std::min(37, spec.rows() - row);
    Must(twins.narrow->WriteFp8(row, RowsOf(values, spec.inputs, row, rows),
                                RowsOf(scales, blocks, row, rows)));
  }
  return twins;
}

ProgramSpec SpecForRows(int max_rows, int max_outputs) {
  return {.kv = {.attention = {.heads = 1, .kv_heads = 1, .head_dim = 64},
                 .page_tokens = kPlainPageTokens,
                 .pages = PlainPages(max_rows)},
          .vocabulary = 8,
          .max_context = max_rows,
          .max_rows = max_rows,
          .max_sequences = 1,
          .max_outputs = max_outputs};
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
