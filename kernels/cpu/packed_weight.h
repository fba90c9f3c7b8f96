#pragma once

#include <memory>
#include <vector>

#include "kernels/cpu/routines.h"
#include "kernels/cpu/weight_arena.h"
#include "kernels/host/host_backend.h"

namespace reprise::cpu {

// A weight in the order that products read it: a PackedMatrix for each expert.
class PackedWeight final : public HostWeight {
 public:
  static StatusOr<std::unique_ptr<Weight>> Make(WeightSpec spec, WeightArena& arena);

  // Has no memory until Make gives it some.
  explicit PackedWeight(WeightSpec spec);

  PackedMatrix matrix(int expert) const;

  void ReadRow(int row, Bf16* out) const override;

 private:
  void WriteRow(int row, const Bf16* values) override;
  void WriteFp8Row(int row, const Fp8* values, const float* scales) override;
  void WriteNvfp4Row(int row, const Fp4Pair* values, const Fp8* scales,
                     float tensor_scale) override;
  void WriteInt4Row(int row, const Int4Pair* values, const float* scales,
                    const uint8_t* zeros) override;
  void WriteMxfp4Row(int row, const Fp4Pair* values, const PowerOfTwo* scales) override;

  // A row's place among the rows of all panels.
  int64_t PackedRow(int row) const;
  // How many of each kind of scale a row has.
  int ScalesOfRow() const;
  int BlockScalesOfRow() const;
  int ZerosOfRow() const;
  // Calls `visit(column, element)` on each element of a row.
  template <typename Element, typename Visit>
  void ForRow(int row, Visit visit) const;

  std::vector<int> slice_ends_;
  int panels_ = 0;  // Of one expert.
  int64_t panel_bytes_ = 0;
  Buffer elements_;
  Buffer scales_;
  Buffer block_scales_;  // Of one byte each.
  Buffer zeros_;
};

// `weight` is a PackedWeight.
inline PackedMatrix Packed(const Weight& weight, int expert = 0) {
  return static_cast<const PackedWeight&>(weight).matrix(expert);
}

}  // namespace reprise::cpu
