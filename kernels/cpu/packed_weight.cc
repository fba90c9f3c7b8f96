#include "kernels/cpu/packed_weight.h"

namespace reprise::cpu {
namespace {

// Writes one row of an array that is [panel][count][32].
template <typename T>
void Interleave(const T* values, int count, int64_t packed_row, const Buffer& array) {
  const int64_t lane = packed_row % kPanelWidth;
  T* to = DataOf<T>(array) + (packed_row - lane) * count + lane;
  for (int64_t i = 0; i < count; ++i) to[i * kPanelWidth] = values[i];
}

}  // namespace

StatusOr<std::unique_ptr<Weight>> PackedWeight::Make(WeightSpec spec, WeightArena& arena) {
  RETURN_IF_ERROR(Check(spec));
  auto weight = std::make_unique<PackedWeight>(std::move(spec));
  const int64_t panels = int64_t{weight->panels_} * weight->spec().experts;
  const auto allocate = [&](int64_t bytes_each) { return arena.Allocate(panels * bytes_each); };
  ASSIGN_OR_RETURN(weight->elements_, allocate(weight->panel_bytes_));
  ASSIGN_OR_RETURN(weight->scales_, allocate(kPanelWidth * weight->ScalesOfRow() * sizeof(float)));
  ASSIGN_OR_RETURN(weight->block_scales_, allocate(kPanelWidth * weight->BlockScalesOfRow()));
  ASSIGN_OR_RETURN(weight->zeros_, allocate(kPanelWidth * weight->ZerosOfRow()));
  return weight;
}

PackedWeight::PackedWeight(WeightSpec given) : HostWeight(std::move(given)) {
  slice_ends_ = spec().use == WeightUse::kSliced ? spec().slice_ends : std::vector{spec().inputs};
  panels_ = CeilDiv(spec().outputs, kPanelWidth);
  for (int begin = 0; const int end : slice_ends_) {
    panel_bytes_ += int64_t{CeilDiv(end - begin, 2)} * kPanelLineBytes;
    begin = end;
  }
  panel_bytes_ /= 16 / BitsOfElement(spec().format);
}

int PackedWeight::ScalesOfRow() const {
  if (spec().format == WeightFormat::kBf16 || spec().format == WeightFormat::kMxfp4) return 0;
  return spec().format == WeightFormat::kNvfp4 ? 1 : spec().scales_per_row();
}

int PackedWeight::BlockScalesOfRow() const {
  const bool fp4 = spec().format == WeightFormat::kNvfp4 || spec().format == WeightFormat::kMxfp4;
  return fp4 ? spec().scales_per_row() : 0;
}

int PackedWeight::ZerosOfRow() const {
  return spec().format == WeightFormat::kInt4 ? spec().scales_per_row() : 0;
}

PackedMatrix PackedWeight::matrix(int expert) const {
  const int64_t first_panel = int64_t{expert} * panels_;
  return {
      .format = spec().format,
      .elements = elements_.get() + first_panel * panel_bytes_,
      .scales = DataOf<float>(scales_) + first_panel * kPanelWidth * ScalesOfRow(),
      .block_scales = DataOf<Fp8>(block_scales_) + first_panel * kPanelWidth * BlockScalesOfRow(),
      .zeros = DataOf<uint8_t>(zeros_) + first_panel * kPanelWidth * ZerosOfRow(),
      .powers = DataOf<PowerOfTwo>(block_scales_) + first_panel * kPanelWidth * BlockScalesOfRow(),
      .outputs = spec().outputs,
      .panels = panels_,
      .panel_bytes = panel_bytes_,
      .blocks = spec().scales_per_row(),
      .block_terms = spec().block(),
      .slice_ends = slice_ends_,
      .activation = spec().activation};
}

int64_t PackedWeight::PackedRow(int row) const {
  const int64_t first = int64_t{row / spec().outputs} * panels_ * kPanelWidth;
  const int output = row % spec().outputs;
  if (spec().use != WeightUse::kGated) return first + output;
  const int half = spec().outputs / 2;
  const int index = output % half;
  return first + index / kStripWidth * kPanelWidth + output / half * kStripWidth +
         index % kStripWidth;
}

template <typename Element, typename Visit>
void PackedWeight::ForRow(int row, Visit visit) const {
  const int64_t packed = PackedRow(row);
  auto* pair = reinterpret_cast<Element*>(elements_.get() + packed / kPanelWidth * panel_bytes_) +
               packed % kPanelWidth * 2;
  for (int begin = 0; const int end : slice_ends_) {
    for (int column = begin; column < end; column += 2, pair += kPanelLine) {
      visit(column, pair[0]);
      if (column + 1 < end) visit(column + 1, pair[1]);
    }
    begin = end;
  }
}

void PackedWeight::ReadRow(int row, Bf16* out) const {
  REPRISE_CHECK(spec().format == WeightFormat::kBf16);
  ForRow<Bf16>(row, [out](int column, Bf16 element) { out[column] = element; });
}

void PackedWeight::WriteRow(int row, const Bf16* values) {
  ForRow<Bf16>(row, [values](int column, Bf16& element) { element = values[column]; });
}

void PackedWeight::WriteFp8Row(int row, const Fp8* values, const float* scales) {
  ForRow<Fp8>(row, [values](int column, Fp8& element) { element = values[column]; });
  Interleave(scales, ScalesOfRow(), PackedRow(row), scales_);
}

void PackedWeight::WriteNvfp4Row(int row, const Fp4Pair* values, const Fp8* scales,
                                 float tensor_scale) {
  Interleave(values, spec().inputs / 2, PackedRow(row), elements_);
  Interleave(scales, BlockScalesOfRow(), PackedRow(row), block_scales_);
  Interleave(&tensor_scale, 1, PackedRow(row), scales_);
}

void PackedWeight::WriteInt4Row(int row, const Int4Pair* values, const float* scales,
                                const uint8_t* zeros) {
  Interleave(values, spec().inputs / 2, PackedRow(row), elements_);
  Interleave(scales, ScalesOfRow(), PackedRow(row), scales_);
  Interleave(zeros, ZerosOfRow(), PackedRow(row), zeros_);
}

void PackedWeight::WriteMxfp4Row(int row, const Fp4Pair* values, const PowerOfTwo* scales) {
  Interleave(values, spec().inputs / 2, PackedRow(row), elements_);
  Interleave(scales, BlockScalesOfRow(), PackedRow(row), block_scales_);
}

}  // namespace reprise::cpu
