#include "kernels/cuda/ops/dense/fill.h"
#include "kernels/cuda/ops/dense/fp8_product.h"
#include "kernels/cuda/ops/dense/weight_reader.cuh"

namespace reprise::cuda {
namespace {

constexpr int kThreads = 256;

// The two sources of a block's row. The index of a code or a scale counts from the row's start.
struct RandomRow {
  RandomTensor tensor;

  __device__ uint8_t Fp8Code(int i) const { return tensor.Fp8At(blockIdx.x, i).bits; }
  __device__ float Fp8Scale(int) const { return tensor.fp8_scale(); }
  __device__ uint8_t Nvfp4Pair(int i) const { return tensor.Nvfp4At(blockIdx.x, i).bits; }
  __device__ uint8_t Nvfp4Scale(int) const { return ToFp8(1).bits; }
  __device__ float TensorScale() const { return tensor.nvfp4_scale(); }
};

struct StoredRow {
  StoredRows rows;
  int inputs;

  template <typename T>
  __device__ static T At(const void* matrix, int columns, int i) {
    return static_cast<const T*>(matrix)[int64_t{blockIdx.x} * columns + i];
  }
  __device__ uint8_t Fp8Code(int i) const { return At<uint8_t>(rows.codes, inputs, i); }
  __device__ float Fp8Scale(int i) const {
    return At<float>(rows.scales, CeilDiv(inputs, kFp8Block), i);
  }
  __device__ uint8_t Nvfp4Pair(int i) const { return At<uint8_t>(rows.codes, inputs / 2, i); }
  __device__ uint8_t Nvfp4Scale(int i) const {
    return At<uint8_t>(rows.scales, inputs / kNvfp4Block, i);
  }
  __device__ float TensorScale() const { return rows.tensor_scale; }
};

template <typename Source>
__global__ void PackRow(const WeightRows target, const Source source) {
  AwaitEarlierKernels();
  const WeightLayout& layout = target.layout;
  const int64_t stored_row = layout.StoredRow(target.first_row + blockIdx.x);
  const int64_t tile = stored_row / kWeightTile;
  const int row = stored_row % kWeightTile;
  auto* weight = static_cast<uint8_t*>(target.weight);
  for (int input = threadIdx.x; input < layout.inputs; input += kThreads) {
    const int column = input % kProductBlock;
    uint8_t* codes = weight + layout.Codes(tile, input / kProductBlock);
    uint8_t* scales = weight + layout.Scales(tile, input / kProductBlock) + 4 * row;
    if (layout.format == WeightFormat::kFp8) {
      uint8_t* code = codes + WeightReader<WeightFormat::kFp8>::CodeByte(row, column);
      if (layout.fp8_inputs) {
        const int64_t place = layout.Fp8Place(tile / layout.expert_tiles(),
                                              tile % layout.expert_tiles(), input / kFp8Block);
        code = weight + place * kWeightTile * kFp8Block + SwizzledByte(row, input % kFp8Block);
        scales = weight + layout.Scales(0, 0) + place * kBlockScaleBytes + 4 * row;
      }
      *code = source.Fp8Code(input);
      if (input % kFp8Block == 0) {
        *reinterpret_cast<float*>(scales) = source.Fp8Scale(input / kFp8Block);
      }
    } else if (column % 16 < 8) {
      const auto code = [&](int i) { return source.Nvfp4Pair(i / 2) >> i % 2 * 4 & 0xF; };
      codes[WeightReader<WeightFormat::kNvfp4>::CodeByte(row, column)] =
          code(input) | code(input + 8) << 4;
      if (input % kNvfp4Block == 0) {
        scales[column / kNvfp4Block] = source.Nvfp4Scale(input / kNvfp4Block);
      }
    }
  }
  if (layout.format == WeightFormat::kNvfp4 && threadIdx.x == 0) {
    *reinterpret_cast<float*>(weight + layout.TensorScale(stored_row)) = source.TensorScale();
  }
}

__global__ void RandomizeRow(const WeightRows target, const RandomTensor source) {
  AwaitEarlierKernels();
  const int columns = target.layout.inputs;
  Bf16* row = static_cast<Bf16*>(target.weight) +
              target.layout.StoredRow(target.first_row + blockIdx.x) * columns;
  for (int column = threadIdx.x; column < columns; column += kThreads) {
    row[column] = source.At(blockIdx.x, column);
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
  const LaunchShape shape = {dim3(target.rows), kThreads};
  return target.layout.format == WeightFormat::kBf16
             ? Launch<RandomizeRow>(queue, shape, target, source)
             : Launch<PackRow<RandomRow>>(queue, shape, target, RandomRow{source});
}

cudaError_t LaunchPack(const Queue& queue, const WeightRows& target, const StoredRows& source) {
  return Launch<PackRow<StoredRow>>(queue, {dim3(target.rows), kThreads}, target,
                                    StoredRow{source, target.layout.inputs});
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
