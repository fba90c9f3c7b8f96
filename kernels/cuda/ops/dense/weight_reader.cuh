// One tile of a weight on its way to the tensor cores, for each format of weight_layout.h.
//
// A block of 128 threads copies a block of inputs into shared memory with StartCopy. Each warp then
// calls Read, which hands it its 16 rows as bf16 left operands, one for each step of 16 inputs.
// Quantised values are widened to exactly the bits that kernels/numerics defines.
#pragma once

#include <cuda_fp16.h>

#include "kernels/cuda/device/sm80.cuh"
#include "kernels/cuda/ops/dense/weight_layout.h"

namespace reprise::cuda {

inline constexpr int kReaderThreads = kWeightTile / 16 * kWarpSize;
inline constexpr int kBlockSteps = kProductBlock / 16;

using BlockTile = SwizzledTile<kProductBlock>;

// Starts copying `kRows` rows of a block, of which only `rows` by `columns` exist; the rest is
// zeros. `first` is a valid address even if none exists.
template <int kRows>
__device__ void CopyBlock(const Bf16* first, int row_stride, int rows, int columns,
                          BlockTile tile) {
  const int vector = threadIdx.x % BlockTile::kVectors;
#pragma unroll
  for (int i = 0; i < kRows * BlockTile::kVectors / kReaderThreads; ++i) {
    const int row = (i * kReaderThreads + threadIdx.x) / BlockTile::kVectors;
    const bool present = row < rows && vector * kVectorElements < columns;
    CopyVectorAsync(first + (present ? row * row_stride + vector * kVectorElements : 0), present,
                    tile.At(row, vector));
  }
}

template <WeightFormat kFormat>
class WeightReader;

template <>
class WeightReader<WeightFormat::kBf16> {
 public:
  static constexpr int kBlockBytes = kWeightTile * BlockTile::kRowBytes;

  __device__ WeightReader(const Product& product, int expert, int first_output)
      : inputs_(product.shape.inputs),
        rows_(product.shape.outputs - first_output),
        first_(static_cast<const Bf16*>(product.weight) +
               (int64_t{expert} * product.shape.outputs + first_output) * inputs_) {}

  __device__ void StartCopy(int column, SharedAddress block) const {
    CopyBlock<kWeightTile>(first_ + column, inputs_, rows_, inputs_ - column, {block});
  }

  template <typename Use>
  __device__ void Read(SharedAddress block, int warp, const Use& use) const {
#pragma unroll
    for (int step = 0; step < kBlockSteps; ++step) {
      use(step, LoadLeft(BlockTile{block}, 16 * warp, step));
    }
  }

 private:
  int inputs_;
  int rows_;
  const Bf16* first_;
};

// Two fp16 numbers times a scale, in fp32, rounded to bf16.
__device__ inline Bf16Pair ScaledPair(uint32_t halves, float scale) {
  const float2 values = __half22float2(reinterpret_cast<const __half2&>(halves));
  return RoundToPair(values.x * scale, values.y * scale);
}

// Bytes 2i and 2i + 1 of `word`, which are FP8, as fp16 numbers kFp8Shrink times too small.
#if __CUDA_ARCH__ >= 890
inline constexpr float kFp8Shrink = 1;
__device__ inline uint32_t Fp8Halves(uint32_t word, int i) {
  uint32_t halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(static_cast<uint16_t>(word >> 16 * i)));
  return halves;
}
#else
inline constexpr float kFp8Shrink = 256;
__device__ inline uint32_t Fp8Halves(uint32_t word, int i) {
  const uint32_t spread = __byte_perm(word, 0, i == 0 ? 0x1404 : 0x3424);
  return (spread & 0x80008000U) | (spread >> 1 & 0x3F803F80U);
}
#endif

// What the quantised formats share: a block is its codes and then its scales. Each also has
// RowFactors, from a tile's tensor scales, and Widen, which is Read for a block that lies anywhere.
template <WeightFormat kFormat>
class QuantisedReader {
 public:
  static constexpr int kCodeBytes = WeightLayout{kFormat}.block_code_bytes();
  static constexpr int kBlockBytes = kCodeBytes + kBlockScaleBytes;

  __device__ QuantisedReader(const Product& product, int expert, int first_output) {
    const WeightLayout layout = WeightLayout::Of(product.shape);
    const auto* weight = static_cast<const std::byte*>(product.weight);
    const int64_t tile = int64_t{expert} * layout.expert_tiles() + first_output / kWeightTile;
    codes_ = weight + layout.Codes(tile, 0) + 16 * threadIdx.x;
    scales_ = weight + layout.Scales(tile, 0) + 16 * threadIdx.x;
    factors_ = WeightReader<kFormat>::RowFactors(
        reinterpret_cast<const float*>(weight + layout.TensorScale(tile * kWeightTile)),
        threadIdx.x / kWarpSize);
  }

  __device__ void StartCopy(int column, SharedAddress block) const {
    constexpr int kBlocksPerScale = WeightLayout{kFormat}.blocks_per_scale();
    const unsigned index = static_cast<unsigned>(column) / kProductBlock;
    block += 16 * threadIdx.x;
#pragma unroll
    for (int byte = 0; byte < kCodeBytes; byte += 16 * kReaderThreads) {
      CopyVectorAsync(codes_ + index * kCodeBytes + byte, true, block + byte);
    }
    if (16 * threadIdx.x < kBlockScaleBytes) {
      CopyVectorAsync(scales_ + index / kBlocksPerScale * kBlockScaleBytes, true,
                      block + kCodeBytes);
    }
  }

  template <typename Use>
  __device__ void Read(SharedAddress block, int warp, const Use& use) const {
    WeightReader<kFormat>::Widen(block, block + kCodeBytes, factors_, warp, use);
  }

 protected:
  // Of this thread's two rows, within the tile.
  __device__ static int RowOf(int warp, int half) { return 16 * warp + LaneIndex() / 4 + 8 * half; }

 private:
  const std::byte* codes_;
  const std::byte* scales_;
  float2 factors_;
};

template <>
class WeightReader<WeightFormat::kFp8> : public QuantisedReader<WeightFormat::kFp8> {
 public:
  using QuantisedReader::QuantisedReader;

  // Where a block keeps the code of `row` and `column`.
  static constexpr int CodeByte(int row, int column) {
    const int step = column / 16;
    const int lane = row % 8 * 4 + column % 8 / 2;
    const int matrix = column / 8 % 2 * 2 + row / 8 % 2;
    return ((row / 16 * 2 + step / 2) * kWarpSize + lane) * 16 + step % 2 * 8 + matrix * 2 +
           column % 2;
  }

  __device__ static float2 RowFactors(const float*, int) { return {kFp8Shrink, kFp8Shrink}; }

  template <typename Use>
  __device__ static void Widen(SharedAddress codes, SharedAddress scales, float2 factors, int warp,
                               const Use& use) {
    const float upper = PointerTo<float>(scales)[RowOf(warp, 0)] * factors.x;
    const float lower = PointerTo<float>(scales)[RowOf(warp, 1)] * factors.y;
    const auto widened = [&](uint32_t left, uint32_t right) {
      return Fragments{
          {ScaledPair(Fp8Halves(left, 0), upper), ScaledPair(Fp8Halves(left, 1), lower),
           ScaledPair(Fp8Halves(right, 0), upper), ScaledPair(Fp8Halves(right, 1), lower)}};
    };
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint4 words = PointerTo<uint4>(codes)[(2 * warp + i) * kWarpSize + LaneIndex()];
      use(2 * i, widened(words.x, words.y));
      use(2 * i + 1, widened(words.z, words.w));
    }
  }
};

template <>
class WeightReader<WeightFormat::kNvfp4> : public QuantisedReader<WeightFormat::kNvfp4> {
 public:
  using QuantisedReader::QuantisedReader;

  // Where a block keeps the codes of `row` and of `column` (low) and `column + 8` (high), for the
  // first 8 columns of each step.
  static constexpr int CodeByte(int row, int column) {
    const int lane = row % 8 * 4 + column % 8 / 2;
    return (row / 16 * kWarpSize + lane) * 16 + column / 16 * 4 + column % 2 * 2 + row / 8 % 2;
  }

  __device__ static float2 RowFactors(const float* tensor_scales, int warp) {
    // A code's bits, placed in an fp16 number, read 2^14 times too small.
    constexpr float kShrink = 0x1p14F * kFp8Shrink;
    return {tensor_scales[RowOf(warp, 0)] * kShrink, tensor_scales[RowOf(warp, 1)] * kShrink};
  }

  template <typename Use>
  __device__ static void Widen(SharedAddress codes, SharedAddress scales, float2 factors, int warp,
                               const Use& use) {
    float scale[2][kBlockSteps];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint32_t word = PointerTo<uint32_t>(scales)[RowOf(warp, half)];
      const float factor = half == 0 ? factors.x : factors.y;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const uint32_t halves = Fp8Halves(word, i);
        const float2 two = __half22float2(reinterpret_cast<const __half2&>(halves));
        scale[half][2 * i] = two.x * factor;
        scale[half][2 * i + 1] = two.y * factor;
      }
    }
    const uint4 loaded = PointerTo<uint4>(codes)[warp * kWarpSize + LaneIndex()];
    const uint32_t words[kBlockSteps] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
    for (int step = 0; step < kBlockSteps; ++step) {
      Fragments left;
#pragma unroll
      for (int nibble = 0; nibble < 4; ++nibble) {
        const uint32_t top = words[step] << (12 - 4 * nibble);
        left.matrix[nibble % 2 * 2 + nibble / 2] =
            ScaledPair((top & 0x80008000U) | (top >> 3 & 0x0E000E00U), scale[nibble / 2][step]);
      }
      use(step, left);
    }
  }
};

}  // namespace reprise::cuda
