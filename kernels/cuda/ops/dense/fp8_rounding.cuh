// The one definition of how a product's inputs are rounded to FP8, for the kernels that do it.
#pragma once

#include <cuda_fp8.h>

#include "kernels/cuda/device/math.cuh"
#include "kernels/cuda/ops/dense/fp8_product.h"

namespace reprise::cuda {

// So many neighbouring lanes have one block of one row, a vector each.
inline constexpr int kFp8BlockLanes = kFp8Block / kVectorElements;

class RoundedVector {
 public:
  // For a whole warp.
  __device__ explicit RoundedVector(const Bf16Vector& x) {
    float top = 0;
#pragma unroll
    for (int i = 0; i < kVectorElements; ++i) top = fmaxf(top, fabsf(x[i]));
    const Fp8Scaling scaling = Fp8Scaling::Of(ReduceLanes<kFp8BlockLanes>(top, Greater{}));
    const auto two = [&](int i) -> uint32_t {
      return __nv_cvt_float2_to_fp8x2({x[i] * scaling.to_code, x[i + 1] * scaling.to_code},
                                      __NV_SATFINITE, __NV_E4M3);
    };
    codes_ = {two(0) | two(2) << 16, two(4) | two(6) << 16};
    scale_ = scaling.scale;
  }

  // Into `row` of one block of a tile, which has Fp8InputBlockBytes.
  __device__ void Store(std::byte* block, int tile_rows, int row) const {
    const int lane = threadIdx.x % kFp8BlockLanes;
    *reinterpret_cast<uint2*>(block + SwizzledByte(row, lane * kVectorElements)) = codes_;
    if (lane == 0)
      reinterpret_cast<float*>(block + tile_rows * kFp8Block)[Fp8ScalePlace(row)] = scale_;
  }

 private:
  uint2 codes_;
  float scale_;
};

}  // namespace reprise::cuda
