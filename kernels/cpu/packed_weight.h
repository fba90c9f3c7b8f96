#pragma once

#include <memory>
#include <vector>

#include "kernels/cpu/routines.h"
#include "kernels/host/host_backend.h"

namespace reprise::cpu {

// A weight in the order that products read it: see PackedMatrix.
class PackedWeight final : public HostWeight {
 public:
  static StatusOr<std::unique_ptr<Weight>> Make(WeightSpec spec);

  // Has no memory until Make gives it some.
  explicit PackedWeight(WeightSpec spec);

  PackedMatrix matrix() const {
    return {DataOf<Bf16>(memory_), panels_, panel_elements_, slice_ends_};
  }

  void ReadRow(int row, Bf16* out) const override;

 private:
  void WriteRow(int row, const Bf16* values) override;

  // Calls `visit(column, element)` on each element of a row.
  template <typename Visit>
  void ForRow(int row, Visit visit) const;

  std::vector<int> slice_ends_;
  int panels_ = 0;
  int64_t panel_elements_ = 0;
  Buffer memory_;
};

}  // namespace reprise::cpu
