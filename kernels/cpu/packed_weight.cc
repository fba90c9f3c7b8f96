#include "kernels/cpu/packed_weight.h"

#include "kernels/host/machine.h"

namespace reprise::cpu {

StatusOr<std::unique_ptr<Weight>> PackedWeight::Make(WeightSpec spec) {
  RETURN_IF_ERROR(Check(spec));
  auto weight = std::make_unique<PackedWeight>(std::move(spec));
  const int64_t panels = int64_t{weight->panels_} * weight->spec().experts;
  ASSIGN_OR_RETURN(weight->elements_,
                   AllocateHostMemory(panels * weight->panel_bytes_, Paging::kHuge));
  ASSIGN_OR_RETURN(
      weight->scales_,
      AllocateHostMemory(panels * weight->panel_scales_ * sizeof(float), Paging::kHuge));
  return weight;
}

PackedWeight::PackedWeight(WeightSpec given) : HostWeight(std::move(given)) {
  const bool fp8 = spec().format == WeightFormat::kFp8;
  slice_ends_ = spec().use == WeightUse::kSliced ? spec().slice_ends : std::vector{spec().inputs};
  panels_ = DivideUp(spec().outputs, kPanelWidth);
  for (int begin = 0; const int end : slice_ends_) {
    panel_bytes_ += (fp8 ? sizeof(Fp8) : sizeof(Bf16)) * DivideUp(end - begin, 2) * kPanelLine;
    begin = end;
  }
  if (fp8) panel_scales_ = spec().scales_per_row() * kPanelWidth;
}

PackedMatrix PackedWeight::matrix(int expert) const {
  const int64_t first_panel = int64_t{expert} * panels_;
  return {.format = spec().format,
          .elements = elements_.get() + first_panel * panel_bytes_,
          .scales = DataOf<float>(scales_) + first_panel * panel_scales_,
          .panels = panels_,
          .panel_bytes = panel_bytes_,
          .panel_scales = panel_scales_,
          .slice_ends = slice_ends_};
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
  const int64_t packed = PackedRow(row);
  float* to = DataOf<float>(scales_) + packed / kPanelWidth * panel_scales_ + packed % kPanelWidth;
  for (int block = 0; block < spec().scales_per_row(); ++block)
    to[block * kPanelWidth] = scales[block];
}

}  // namespace reprise::cpu
