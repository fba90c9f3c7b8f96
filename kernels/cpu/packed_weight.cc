#include "kernels/cpu/packed_weight.h"

#include "kernels/host/machine.h"

namespace reprise::cpu {

StatusOr<std::unique_ptr<Weight>> PackedWeight::Make(WeightSpec spec) {
  RETURN_IF_ERROR(Check(spec));
  auto weight = std::make_unique<PackedWeight>(std::move(spec));
  const int64_t bytes = weight->panels_ * weight->panel_elements_ * sizeof(Bf16);
  ASSIGN_OR_RETURN(weight->memory_, AllocateHostMemory(bytes, Paging::kHuge));
  return weight;
}

PackedWeight::PackedWeight(WeightSpec given) : HostWeight(std::move(given)) {
  slice_ends_ = spec().use == WeightUse::kSliced ? spec().slice_ends : std::vector{spec().inputs};
  panels_ = DivideUp(spec().outputs, kPanelWidth);
  for (int begin = 0; const int end : slice_ends_) {
    panel_elements_ += int64_t{DivideUp(end - begin, 2)} * kPanelLine;
    begin = end;
  }
}

template <typename Visit>
void PackedWeight::ForRow(int row, Visit visit) const {
  if (spec().use == WeightUse::kGated) {
    const int half = spec().outputs / 2;
    const int index = row % half;
    row = index / kStripWidth * kPanelWidth + row / half * kStripWidth + index % kStripWidth;
  }
  Bf16* pair = DataOf<Bf16>(memory_) + row / kPanelWidth * panel_elements_ + row % kPanelWidth * 2;
  for (int begin = 0; const int end : slice_ends_) {
    for (int column = begin; column < end; column += 2, pair += kPanelLine) {
      visit(column, pair[0]);
      if (column + 1 < end) visit(column + 1, pair[1]);
    }
    begin = end;
  }
}

void PackedWeight::ReadRow(int row, Bf16* out) const {
  ForRow(row, [out](int column, Bf16 element) { out[column] = element; });
}

void PackedWeight::WriteRow(int row, const Bf16* values) {
  ForRow(row, [values](int column, Bf16& element) { element = values[column]; });
}

}  // namespace reprise::cpu
