#include "kernels/cuda/device/math.cuh"
#include "kernels/cuda/product/fill.h"

namespace reprise::cuda {
namespace {

constexpr int kThreads = 256;

__global__ void Randomize(const RandomRows target) {
  AwaitEarlierKernels();
  int row = target.first_row + blockIdx.x;
  if (target.gated_outputs != 0) row = InterleavedGateRow(row, target.gated_outputs);
  for (int column = threadIdx.x; column < target.columns; column += kThreads) {
    target.matrix[int64_t{row} * target.columns + column] = target.source.At(blockIdx.x, column);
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

cudaError_t LaunchRandomize(const Queue& queue, const RandomRows& target) {
  if (target.rows == 0) return cudaSuccess;
  return Launch<Randomize>(queue, {dim3(target.rows), kThreads}, target);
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
