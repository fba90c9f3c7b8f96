// One tile of a weight on its way to the tensor cores, for each format of weight_layout.h.
//
// A block of 128 threads copies a block of inputs into shared memory with StartCopy. Each warp then
// calls Read, which hands it its 16 rows as bf16 left operands, one for each step of 16 inputs.
// Quantised values are widened to exactly the bits that kernels/numerics defines, except for the
// sign of an NVFP4 zero, which no sum shows, and for NVFP4 weights below 2^-120.
#pragma once

#include <cuda_bf16.h>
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

// What the quantised formats share: a block is its codes and then its scales. Each also has Widen,
// which is Read for a block that lies anywhere, and takes what RowFactors makes of a tile's tensor
// scales.
template <WeightFormat kFormat>
class QuantisedReader {
 public:
  static constexpr int kCodeBytes = WeightLayout{kFormat}.block_code_bytes();
  static constexpr int kBlockBytes = kCodeBytes + WeightLayout{kFormat}.ScaleBytes(kProductBlock);

  __device__ QuantisedReader(const Product& product, int expert, int first_output)
      : layout_(WeightLayout::Of(product.shape, kFormat)) {
    const auto* weight = static_cast<const std::byte*>(product.weight);
    const int64_t tile = int64_t{expert} * layout_.expert_tiles() + first_output / kWeightTile;
    codes_ = weight + layout_.Codes(tile, 0) + 16 * threadIdx.x;
    scales_ = weight + layout_.Scales(tile, 0) + 16 * threadIdx.x;
    factors_ = WeightReader<kFormat>::RowFactors(
        reinterpret_cast<const float*>(weight + layout_.TensorScale(tile * kWeightTile)),
        threadIdx.x / kWarpSize);
  }

  __device__ void StartCopy(int column, SharedAddress block) const {
    const unsigned index = static_cast<unsigned>(column) / kProductBlock;
    block += 16 * threadIdx.x;
#pragma unroll
    for (int byte = 0; byte < kCodeBytes; byte += 16 * kReaderThreads) {
      CopyVectorAsync(codes_ + index * kCodeBytes + byte, true, block + byte);
    }
    if (16 * threadIdx.x < layout_.ScaleBytes(kProductBlock)) {
      CopyVectorAsync(scales_ + layout_.EntryOffset(column), true, block + kCodeBytes);
    }
  }

  template <typename Use>
  __device__ void Read(SharedAddress block, int warp, const Use& use) const {
    WeightReader<kFormat>::Widen(layout_, block, block + kCodeBytes, factors_, warp, use);
  }

  __device__ static float2 RowFactors(const float*, int) { return {}; }

 protected:
  // Of this thread's two rows, within the tile.
  __device__ static int RowOf(int warp, int half) { return 16 * warp + LaneIndex() / 4 + 8 * half; }

 private:
  WeightLayout layout_;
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
  __device__ static void Widen(const WeightLayout&, SharedAddress codes, SharedAddress scales,
                               float2 factors, int warp, const Use& use) {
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

// In the four-bit formats, a 32-bit word holds the four pairs of codes that one thread has of one
// row's run of 32 inputs: pair p is the inputs 8p + 2t and the next, for the thread t of its four.
inline constexpr int kWordInputs = 32;

// Where a block keeps that word.
constexpr int WordPlace(int row, int run, int t) {
  return (row / 16 * kWarpSize + row % 8 * 4 + t) * 4 + run * 2 + row / 8 % 2;
}

// The order of rows in their entries of scales, where a thread's two rows are neighbours.
constexpr int ScalePlace(int row) { return row / 16 * 16 + row % 8 * 2 + row / 8 % 2; }

// Calls `use` for each step of a block of such words. `widen(word, step, half, pair)` gives a pair
// of the thread's upper or lower row.
template <typename Widen, typename Use>
__device__ void WidenWords(SharedAddress codes, int warp, const Widen& widen, const Use& use) {
  const uint4 loaded = PointerTo<uint4>(codes)[warp * kWarpSize + LaneIndex()];
  const uint32_t words[] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
  for (int step = 0; step < kBlockSteps; ++step) {
    Fragments left;
#pragma unroll
    for (int m = 0; m < 4; ++m) {
      left.matrix[m] = widen(words[step / 2 * 2 + m % 2], step, m % 2, step % 2 * 2 + m / 2);
    }
    use(step, left);
  }
}

template <>
class WeightReader<WeightFormat::kInt4> : public QuantisedReader<WeightFormat::kInt4> {
 public:
  using QuantisedReader::QuantisedReader;

  static constexpr int kZerosInEntry = kWeightTile * sizeof(float);

  // The bits that a pair's first code has in its word. The second's are 16 higher.
  static constexpr uint32_t CodeBits(uint32_t code, int pair) { return code << 4 * pair; }

  template <typename Use>
  __device__ static void Widen(const WeightLayout& layout, SharedAddress codes,
                               SharedAddress scales, float2, int warp, const Use& use) {
    const int rows = 8 * warp + LaneIndex() / 4;  // Counts pairs of them.
    float2 scale[kBlockSteps];
    uint32_t zeros[kBlockSteps];
#pragma unroll
    for (int step = 0; step < kBlockSteps; ++step) {
      const SharedAddress entry = scales + layout.EntryOffset(16 * step);
      scale[step] = PointerTo<float2>(entry)[rows];
      zeros[step] = PointerTo<uint16_t>(entry + kZerosInEntry)[rows];
    }
    const auto widen = [&](uint32_t word, int step, int half, int pair) {
      // In fp16, 0x6400 plus a small number stands for 1024 plus that number.
      const uint32_t code = (word >> 4 * pair & 0x000F000FU) | 0x64006400U;
      const uint32_t zero = __byte_perm(zeros[step], 0x64, half == 0 ? 0x4040 : 0x4141);
      const __half2 difference =
          __hsub2(reinterpret_cast<const __half2&>(code), reinterpret_cast<const __half2&>(zero));
      return ScaledPair(reinterpret_cast<const uint32_t&>(difference),
                        half == 0 ? scale[step].x : scale[step].y);
    };
    WidenWords(codes, warp, widen, use);
  }
};

__device__ inline __nv_bfloat162 AsNumbers(Bf16Pair pair) {
  return reinterpret_cast<const __nv_bfloat162&>(pair);
}
__device__ inline Bf16Pair AsPair(__nv_bfloat162 numbers) {
  return reinterpret_cast<const Bf16Pair&>(numbers);
}

// An E2M1 code's sign and three other bits, placed as bits 15 and 8 to 6 of a bf16 number, read
// 2^126 times too small. Three pairs lie in their word so that one shift places them, and the
// fourth has the bits between.
struct Fp4Words {
  // The bits that a pair's first code has in its word. The second's are 16 higher.
  static constexpr uint32_t CodeBits(uint32_t code, int pair) {
    if (pair < 3) return ((code & 8) << 12 | (code & 7) << 6) >> 3 * pair;
    return (code & 8) << 11 | (code & 6) << 9 | (code & 1) << 13;
  }

  __device__ static __nv_bfloat162 ValuesOf(uint32_t word, int pair) {
    const uint32_t placed = pair < 3 ? word << 3 * pair & 0x81C081C0U
                                     : (word << 1 & 0x80008000U) | (word >> 3 & 0x01800180U) |
                                           (word >> 7 & 0x00400040U);
    return __hmul2_rn(AsNumbers(placed), AsNumbers(0x7E807E80U));
  }
};

template <>
class WeightReader<WeightFormat::kMxfp4> : public QuantisedReader<WeightFormat::kMxfp4>,
                                           public Fp4Words {
 public:
  using QuantisedReader::QuantisedReader;

  template <typename Use>
  __device__ static void Widen(const WeightLayout&, SharedAddress codes, SharedAddress scales,
                               float2, int warp, const Use& use) {
    // For each run of inputs, the two rows' scales.
    const uint32_t powers = PointerTo<uint32_t>(scales)[8 * warp + LaneIndex() / 4];
    const uint32_t of_run[] = {powers << 7 & 0x7F807F80U, powers >> 1 & 0x7F807F80U};
    const auto widen = [&](uint32_t word, int step, int half, int pair) {
      const __nv_bfloat162 both = AsNumbers(of_run[step / 2]);
      return AsPair(__hmul2_rn(ValuesOf(word, pair),
                               half == 0 ? __low2bfloat162(both) : __high2bfloat162(both)));
    };
    WidenWords(codes, warp, widen, use);
  }
};

// A code c is p or 1.5p, where p is 0 or a power of two. So only two products with a scale need
// rounding: a for the code 1, and b for 1.5. The weight is then c (2b - 2a) + p (3a - 2b), which
// takes no fp32. Both terms and their sum are exact in bf16.
template <>
class WeightReader<WeightFormat::kNvfp4> : public QuantisedReader<WeightFormat::kNvfp4>,
                                           public Fp4Words {
 public:
  using QuantisedReader::QuantisedReader;

  // Where an entry keeps the scale of `row` for a step. The thread t of each four works on step t.
  static constexpr int ScaleByte(int row, int step) {
    return (row / 16 * kWarpSize + row % 8 * 4 + step) * 2 + row / 8 % 2;
  }

  __device__ static float2 RowFactors(const float* tensor_scales, int warp) {
    return {tensor_scales[RowOf(warp, 0)] * kFp8Shrink, tensor_scales[RowOf(warp, 1)] * kFp8Shrink};
  }

  template <typename Use>
  __device__ static void Widen(const WeightLayout&, SharedAddress codes, SharedAddress scales,
                               float2 factors, int warp, const Use& use) {
    const uint32_t halves =
        Fp8Halves(PointerTo<uint16_t>(scales)[warp * kWarpSize + LaneIndex()], 0);
    const float2 own = __half22float2(reinterpret_cast<const __half2&>(halves));
    const Bf16Pair own_terms[] = {TermsOf(own.x * factors.x), TermsOf(own.y * factors.y)};
    Bf16Pair terms[2];
    const auto widen = [&](uint32_t word, int step, int half, int pair) {
      if (pair % 2 == 0) terms[half] = __shfl_sync(kAllLanes, own_terms[half], step, kBlockSteps);
      const __nv_bfloat162 both = AsNumbers(terms[half]);
      const __nv_bfloat162 code = ValuesOf(word, pair);
      const __nv_bfloat162 power = AsNumbers(AsPair(code) & 0xFF80FF80U);
      return AsPair(
          __hfma2(code, __low2bfloat162(both), __hmul2_rn(power, __high2bfloat162(both))));
    };
    WidenWords(codes, warp, widen, use);
  }

 private:
  // 2b - 2a and 3a - 2b.
  __device__ static Bf16Pair TermsOf(float scale) {
    const __nv_bfloat162 rounded = AsNumbers(RoundToPair(scale, 1.5F * scale));
    const __nv_bfloat162 of_b = __hmul2_rn(__high2bfloat162(rounded), __floats2bfloat162_rn(2, -2));
    return AsPair(__hfma2(__low2bfloat162(rounded), __floats2bfloat162_rn(-2, 3), of_b));
  }
};

}  // namespace reprise::cuda
