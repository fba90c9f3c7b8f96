#pragma once

#include "kernels/numerics/int4.h"
#include "kernels/numerics/mxfp4.h"

namespace reprise {

// A window into a tensor of seeded, roughly normal values. An element depends only on the key and
// its index in the whole tensor, so every backend and every shard makes the same weights.
struct RandomTensor {
  uint64_t key = 0;
  float deviation = 0.02F;
  int64_t first_index = 0;  // Of the window's first element, in the whole tensor.
  int64_t row_stride = 0;   // The whole tensor's width.

  REPRISE_HOST_DEVICE Bf16 At(int64_t row, int64_t column) const {
    const uint64_t bits = RandomBits(key, first_index + row * row_stride + column);
    // The sum of four uniform 16-bit numbers, centred, has this deviation.
    constexpr float kDeviationOfSum = 37837.2F;
    int sum = -2 * 0xFFFF;
    for (int shift = 0; shift < 64; shift += 16) sum += static_cast<int>((bits >> shift) & 0xFFFF);
    return ToBf16(static_cast<float>(sum) * (deviation / kDeviationOfSum));
  }

  // The same tensor in FP8, with one scale throughout. No element exceeds 3.5 deviations.
  REPRISE_HOST_DEVICE float fp8_scale() const { return deviation / 128; }
  REPRISE_HOST_DEVICE Fp8 Fp8At(int64_t row, int64_t column) const {
    return ToFp8(ToFloat(RandomTensor{key, 128, first_index, row_stride}.At(row, column)));
  }

  // And in NVFP4, where every block's scale is 1. `pair` counts pairs of columns.
  REPRISE_HOST_DEVICE float nvfp4_scale() const { return deviation / 2; }
  REPRISE_HOST_DEVICE Fp4Pair Nvfp4At(int64_t row, int64_t pair) const {
    return Fp4At(row, pair, 2);
  }

  // And in MXFP4, with one scale throughout: the power of two that brings the deviation between 1
  // and 2.
  REPRISE_HOST_DEVICE PowerOfTwo mxfp4_scale() const {
    return {static_cast<uint8_t>(BitsOf(deviation) >> 23)};
  }
  REPRISE_HOST_DEVICE Fp4Pair Mxfp4At(int64_t row, int64_t pair) const {
    return Fp4At(row, pair, FloatFromBits((BitsOf(deviation) & 0x7FFFFFU) | BitsOf(1)));
  }

  // And in four-bit integers, where every block's zero is kInt4Middle.
  REPRISE_HOST_DEVICE float int4_scale() const { return deviation / 2; }
  REPRISE_HOST_DEVICE Int4Pair Int4At(int64_t row, int64_t pair) const {
    const RandomTensor scaled{key, 2, first_index, row_stride};
    const auto code = [&](int64_t column) {
      return static_cast<int>(ToFloat(scaled.At(row, column)) + (kInt4Middle + 0.5F));
    };
    return {static_cast<uint8_t>(code(2 * pair) | code(2 * pair + 1) << 4)};
  }

 private:
  REPRISE_HOST_DEVICE Fp4Pair Fp4At(int64_t row, int64_t pair, float deviation_of_codes) const {
    const RandomTensor scaled{key, deviation_of_codes, first_index, row_stride};
    return {static_cast<uint8_t>(ToFp4(ToFloat(scaled.At(row, 2 * pair))) |
                                 ToFp4(ToFloat(scaled.At(row, 2 * pair + 1))) << 4)};
  }
};

}  // namespace reprise
