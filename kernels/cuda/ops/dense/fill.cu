#include "kernels/cuda/ops/dense/fill.h"
#include "kernels/cuda/ops/dense/fp8_product.h"
#include "kernels/cuda/ops/dense/weight_reader.cuh"

namespace reprise::cuda {
namespace {

constexpr int kThreads = 256;

// The two sources of a block's row. The index of a code or a scale counts from the row's start.
struct RandomRow {
  RandomTensor tensor;
  WeightFormat format;

  __device__ Bf16 Element(int i) const { return tensor.At(blockIdx.x, i); }
  __device__ uint8_t CodeByte(int i) const {
    if (format == WeightFormat::kFp8) return tensor.Fp8At(blockIdx.x, i).bits;
    if (format == WeightFormat::kInt4) return tensor.Int4At(blockIdx.x, i).bits;
    if (format == WeightFormat::kMxfp4) return tensor.Mxfp4At(blockIdx.x, i).bits;
    return tensor.Nvfp4At(blockIdx.x, i).bits;
  }
  __device__ float FloatScale(int) const {
    return format == WeightFormat::kFp8 ? tensor.fp8_scale() : tensor.int4_scale();
  }
  __device__ uint8_t ByteScale(int) const {
    return format == WeightFormat::kMxfp4 ? tensor.mxfp4_scale().bits : ToFp8(1).bits;
  }
  __device__ uint8_t Zero(int) const { return kInt4Middle; }
  __device__ float TensorScale() const { return tensor.nvfp4_scale(); }
};

struct StoredRow {
  StoredRows rows;
  int code_bytes;  // Of a row.

  template <typename T>
  __device__ static T At(const void* matrix, int columns, int i) {
    return static_cast<const T*>(matrix)[int64_t{blockIdx.x} * columns + i];
  }
  __device__ Bf16 Element(int i) const { return At<Bf16>(rows.codes, code_bytes / 2, i); }
  __device__ uint8_t CodeByte(int i) const { return At<uint8_t>(rows.codes, code_bytes, i); }
  __device__ float FloatScale(int i) const {
    return At<float>(rows.scales, rows.scales_per_row, i);
  }
  __device__ uint8_t ByteScale(int i) const {
    return At<uint8_t>(rows.scales, rows.scales_per_row, i);
  }
  __device__ uint8_t Zero(int i) const { return At<uint8_t>(rows.zeros, rows.scales_per_row, i); }
  __device__ float TensorScale() const { return rows.tensor_scale; }
};

// The row that a block writes.
struct TargetRow {
  __device__ explicit TargetRow(const WeightRows& target)
      : layout(target.layout),
        weight(static_cast<uint8_t*>(target.weight)),
        stored(layout.StoredRow(target.first_row + blockIdx.x)),
        tile(stored / kWeightTile),
        row(stored % kWeightTile) {}

  // The block, and the entry of scales, that hold an input.
  __device__ uint8_t* Codes(int input) const {
    return weight + layout.Codes(tile, input / kProductBlock);
  }
  __device__ uint8_t* Entry(int input) const {
    return weight + layout.Scales(tile, 0) + layout.EntryOffset(input);
  }

  const WeightLayout& layout;
  uint8_t* weight;
  int64_t stored;
  int64_t tile;
  int row;  // Within the tile.
};

template <typename Source>
__device__ uint32_t FourBitCode(const Source& source, int input) {
  return source.CodeByte(input / 2) >> input % 2 * 4 & 0xF;
}

template <typename Source>
__device__ void PackFp8(const TargetRow& to, const Source& source) {
  const WeightLayout& layout = to.layout;
  for (int input = threadIdx.x; input < layout.inputs; input += kThreads) {
    uint8_t* code =
        to.Codes(input) + WeightReader<WeightFormat::kFp8>::CodeByte(to.row, input % kProductBlock);
    uint8_t* entry = to.Entry(input);
    if (layout.fp8_inputs) {
      const int64_t place = layout.Fp8Place(to.tile / layout.expert_tiles(),
                                            to.tile % layout.expert_tiles(), input / kFp8Block);
      code = to.weight + place * kWeightTile * kFp8Block + SwizzledByte(to.row, input % kFp8Block);
      entry = to.weight + layout.Scales(0, 0) + place * kBlockScaleBytes;
    }
    *code = source.CodeByte(input);
    if (input % kFp8Block == 0) {
      reinterpret_cast<float*>(entry)[to.row] = source.FloatScale(input / kFp8Block);
    }
  }
}

template <WeightFormat kFormat, typename Source>
__device__ void PackWords(const TargetRow& to, const Source& source) {
  const int inputs = to.layout.inputs;
  for (int index = threadIdx.x; index < 4 * CeilDiv(inputs, kWordInputs); index += kThreads) {
    const int run = index / 4;
    uint32_t word = 0;
    for (int i = 0; i < 8; ++i) {
      const int input = run * kWordInputs + i / 2 * 8 + index % 4 * 2 + i % 2;
      if (input >= inputs) break;
      word |= WeightReader<kFormat>::CodeBits(FourBitCode(source, input), i / 2) << i % 2 * 16;
    }
    auto* words = reinterpret_cast<uint32_t*>(to.Codes(run * kWordInputs));
    words[WordPlace(to.row, run % 2, index % 4)] = word;
  }
}

template <typename Source>
__device__ void PackNvfp4(const TargetRow& to, const Source& source) {
  PackWords<WeightFormat::kNvfp4>(to, source);
  for (int step = threadIdx.x; step < to.layout.inputs / kNvfp4Block; step += kThreads) {
    const int byte = WeightReader<WeightFormat::kNvfp4>::ScaleByte(to.row, step % kBlockSteps);
    to.Entry(step * kNvfp4Block)[byte] = source.ByteScale(step);
  }
  if (threadIdx.x == 0) {
    *reinterpret_cast<float*>(to.weight + to.layout.TensorScale(to.stored)) = source.TensorScale();
  }
}

template <typename Source>
__device__ void PackInt4(const TargetRow& to, const Source& source) {
  PackWords<WeightFormat::kInt4>(to, source);
  for (int i = threadIdx.x; i < to.layout.inputs >> to.layout.int4_shift; i += kThreads) {
    uint8_t* entry = to.Entry(i << to.layout.int4_shift);
    reinterpret_cast<float*>(entry)[ScalePlace(to.row)] = source.FloatScale(i);
    entry[WeightReader<WeightFormat::kInt4>::kZerosInEntry + ScalePlace(to.row)] = source.Zero(i);
  }
}

template <typename Source>
__device__ void PackMxfp4(const TargetRow& to, const Source& source) {
  PackWords<WeightFormat::kMxfp4>(to, source);
  for (int i = threadIdx.x; i < to.layout.inputs / kMxfp4Block; i += kThreads) {
    to.Entry(i * kMxfp4Block)[2 * ScalePlace(to.row) + i % 2] = source.ByteScale(i);
  }
}

template <typename Source>
__global__ void PackRow(const __grid_constant__ WeightRows target, const Source source) {
  AwaitEarlierKernels();
  const TargetRow to(target);
  switch (to.layout.format) {
    case WeightFormat::kFp8:
      return PackFp8(to, source);
    case WeightFormat::kNvfp4:
      return PackNvfp4(to, source);
    case WeightFormat::kInt4:
      return PackInt4(to, source);
    case WeightFormat::kMxfp4:
      return PackMxfp4(to, source);
    case WeightFormat::kBf16:
      Bf16* row = static_cast<Bf16*>(target.weight) + to.stored * to.layout.inputs;
      for (int i = threadIdx.x; i < to.layout.inputs; i += kThreads) row[i] = source.Element(i);
  }
}

__global__ void MirrorSlices(const __grid_constant__ ProductShape shape, Bf16* matrix,
                             uint16_t sign) {
  AwaitEarlierKernels();
  Bf16* row = matrix + int64_t{blockIdx.x} * shape.inputs;
  const int begin = shape.SliceBegin(blockIdx.y);
  const int end = shape.slice_ends[blockIdx.y];
  for (int i = threadIdx.x; i < (end - begin) / 2; i += kThreads) {
    row[end - 1 - i].bits = row[begin + i].bits ^ sign;
  }
}

__global__ void HashWords(const uint32_t* words, int64_t count, int parts, uint64_t* hash) {
  AwaitEarlierKernels();
  unsigned long long sum = 0;
  for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < count; i += gridDim.x * kThreads) {
    uint32_t word = words[i];
    if (parts > 1) {
      float low = LowOf(word);
      float high = HighOf(word);
      for (int part = 1; part < parts; ++part) {
        low += LowOf(words[part * count + i]);
        high += HighOf(words[part * count + i]);
      }
      word = RoundToPair(low, high);
    }
    sum += Mix64(static_cast<uint64_t>(i + 1) << 32 | word);
  }
  sum = ReduceBlock(sum, Plus{});
  if (threadIdx.x == 0) atomicAdd(reinterpret_cast<unsigned long long*>(hash), sum);
}

}  // namespace

cudaError_t LaunchRandomize(const Queue& queue, const WeightRows& target,
                            const RandomTensor& source) {
  if (target.rows == 0) return cudaSuccess;
  return Launch<PackRow<RandomRow>>(queue, {dim3(target.rows), kThreads}, target,
                                    RandomRow{source, target.layout.format});
}

cudaError_t LaunchPack(const Queue& queue, const WeightRows& target, const StoredRows& source) {
  const WeightLayout& layout = target.layout;
  const int code_bytes = layout.inputs * BitsOfElement(layout.format) / 8;
  return Launch<PackRow<StoredRow>>(queue, {dim3(target.rows), kThreads}, target,
                                    StoredRow{source, code_bytes});
}

cudaError_t LaunchMirrorSlices(const Queue& queue, const ProductShape& shape, Bf16* matrix,
                               int rows, bool negate) {
  return Launch<MirrorSlices>(queue, {dim3(rows, shape.slices), kThreads}, shape, matrix,
                              static_cast<uint16_t>(negate ? 0x8000 : 0));
}

cudaError_t LaunchHashResult(const Queue& queue, const Product& product, bool add_parts,
                             uint64_t* hash) {
  const ProductShape& shape = product.shape;
  const int parts = add_parts ? shape.result_parts() : 1;
  return Launch<HashWords>(queue, {dim3(8 * queue.multiprocessors), kThreads},
                           static_cast<const uint32_t*>(product.out),
                           shape.result_bytes() / parts / 4, parts, hash);
}

}  // namespace reprise::cuda
