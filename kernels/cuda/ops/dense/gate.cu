#include "kernels/cuda/device/math.cuh"
#include "kernels/cuda/ops/dense/product.h"

namespace reprise::cuda {
namespace {

__global__ void Gate(const Bf16* factors, Bf16* out, int64_t vectors, Activation activation) {
  static_assert(kGateRun == kVectorElements);
  AllowNextKernel();
  AwaitEarlierKernels();
  const int64_t index = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (index >= vectors) return;
  Bf16Vector gate = LoadVector(factors + 2 * index * kGateRun);
  const Bf16Vector up = LoadVector(factors + (2 * index + 1) * kGateRun);
#pragma unroll
  for (int i = 0; i < kVectorElements / 2; ++i)
    gate.pairs[i] = Gated(gate.pairs[i], up.pairs[i], activation);
  StoreVector(gate, out + index * kGateRun);
}

}  // namespace

cudaError_t LaunchGate(const Queue& queue, const Product& product) {
  constexpr int kGateThreads = 256;
  const int64_t vectors = int64_t{product.shape.rows} * product.shape.result_columns() / kGateRun;
  const dim3 grid((vectors + kGateThreads - 1) / kGateThreads);
  return Launch<Gate>(queue, {grid, kGateThreads}, product.scratch, static_cast<Bf16*>(product.out),
                      vectors, product.shape.activation);
}

}  // namespace reprise::cuda
