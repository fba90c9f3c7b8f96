#pragma once

#include <memory>

#include "kernels/contract/weight.h"
#include "kernels/cuda/backend/scale_pattern.h"
#include "kernels/cuda/ops/dense/weight_layout.h"
#include "kernels/cuda/runtime/stager.h"

namespace reprise::cuda {

// Laid out as weight_layout.h says.
class CudaWeight final : public Weight {
 public:
  static StatusOr<std::unique_ptr<Weight>> Make(const Gpu& gpu, Stager& stager, WeightSpec spec);
  static const CudaWeight& Of(const Weight& weight) {
    return static_cast<const CudaWeight&>(weight);
  }

  Status Write(int first_row, std::span<const Bf16> rows) override;
  Status WriteFp8(int first_row, std::span<const Fp8> rows, std::span<const float> scales) override;
  Status WriteNvfp4(int first_row, std::span<const Fp4Pair> rows, std::span<const Fp8> scales,
                    float tensor_scale) override;
  Status WriteInt4(int first_row, std::span<const Int4Pair> rows, std::span<const float> scales,
                   std::span<const uint8_t> zeros) override;
  Status WriteMxfp4(int first_row, std::span<const Fp4Pair> rows,
                    std::span<const PowerOfTwo> scales) override;
  Status Randomize(int first_row, int rows, const RandomTensor& source) override;

  const void* data() const { return memory_.get(); }
  ProductShape ShapeOf(ProductResult result, int rows) const;

 private:
  // Whole rows, as a Write method was given them.
  struct HostRows {
    WeightFormat format;
    std::span<const std::byte> codes, scales, zeros;
    float tensor_scale = 1;
  };

  CudaWeight(const Gpu& gpu, Stager& stager, WeightSpec spec, Buffer memory)
      : Weight(std::move(spec)), gpu_(gpu), stager_(stager), memory_(std::move(memory)) {}

  // `scales` is [rows][scales_per_row()], or one such row for all.
  void NoteScales(int first_row, int rows, std::span<const float> scales);
  Status WriteRows(int first_row, const HostRows& rows);

  const Gpu& gpu_;
  Stager& stager_;
  Buffer memory_;
  ScalePattern scales_;
};

}  // namespace reprise::cuda
