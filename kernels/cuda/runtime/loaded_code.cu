#include "kernels/cuda/runtime/loaded_code.h"

namespace reprise::cuda {
namespace {

// Compiled for the same architectures as every kernel that is not Hopper's alone.
__global__ void Specimen() {}

}  // namespace

cudaError_t CompiledArchitecture(int& architecture) {
  cudaFuncAttributes attributes = {};
  const cudaError_t error = cudaFuncGetAttributes(&attributes, Specimen);
  architecture = attributes.ptxVersion;
  return error;
}

}  // namespace reprise::cuda
