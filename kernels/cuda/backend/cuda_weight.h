#pragma once

#include <memory>

#include "kernels/contract/weight.h"
#include "kernels/cuda/backend/scale_pattern.h"
#include "kernels/cuda/ops/dense/weight_layout.h"
#include "kernels/cuda/runtime/gpu.h"

namespace reprise::cuda {

// Laid out as weight_layout.h says.
class CudaWeight final : public Weight {
 public:
  static StatusOr<std::unique_ptr<Weight>> Make(const Gpu& gpu, WeightSpec spec);
  static const CudaWeight& Of(const Weight& weight) {
    return static_cast<const CudaWeight&>(weight);
  }

  Status Write(int first_row, std::span<const Bf16> rows) override;
  Status WriteFp8(int first_row, std::span<const Fp8> rows, std::span<const float> scales) override;
  Status WriteNvfp4(int first_row, std::span<const Fp4Pair> rows, std::span<const Fp8> scales,
                    float tensor_scale) override;
  Status Randomize(int first_row, int rows, const RandomTensor& source) override;

  const void* data() const { return memory_.get(); }
  ProductShape ShapeOf(ProductResult result, int rows) const;

 private:
  CudaWeight(const Gpu& gpu, WeightSpec spec, Buffer memory)
      : Weight(std::move(spec)), gpu_(gpu), memory_(std::move(memory)) {}

  // `scales` is [rows][scales_per_row()], or one such row for all.
  void NoteScales(int first_row, int rows, std::span<const float> scales);
  Status WriteInterleaved(int first_row, int rows, const Bf16* source);
  Status WriteQuantised(int first_row, int rows, std::span<const std::byte> codes,
                        std::span<const std::byte> scales, float tensor_scale);

  const Gpu& gpu_;
  Buffer memory_;
  ScalePattern scales_;
};

}  // namespace reprise::cuda
