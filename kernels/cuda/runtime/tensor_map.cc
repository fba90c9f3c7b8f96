#include "kernels/cuda/runtime/tensor_map.h"

#include <cudaTypedefs.h>

#include <array>

#include "kernels/numerics/bf16.h"

namespace reprise::cuda {
namespace {

// Looked up and not linked, so that the worker starts on a machine with no driver.
PFN_cuTensorMapEncodeTiled_v12000 FindEncoder() {
  void* function = nullptr;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
  return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
}

}  // namespace

cudaError_t MakeTensorMap(const BoxedTensor& tensor, CUtensorMap& map) {
  static const auto kEncode = FindEncoder();
  if (kEncode == nullptr) return cudaErrorCallRequiresNewerDriver;
  const auto wide = [](int64_t value) { return static_cast<cuuint64_t>(value); };
  const std::array sizes = {wide(tensor.columns), wide(tensor.rows), wide(tensor.planes)};
  const std::array strides = {wide(tensor.row_stride) * sizeof(Bf16),
                              wide(tensor.plane_stride) * sizeof(Bf16)};
  const std::array<cuuint32_t, 3> box = {kBoxColumns, static_cast<cuuint32_t>(tensor.box_rows),
                                         static_cast<cuuint32_t>(tensor.box_planes)};
  const std::array<cuuint32_t, 3> every_element = {1, 1, 1};
  // Promoting loads to 256 bytes makes a decode step 1% faster on an H100, and 6% slower on an
  // H200.
  const CUresult result =
      kEncode(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, sizes.size(), const_cast<void*>(tensor.data),
              sizes.data(), strides.data(), box.data(), every_element.data(),
              CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
              CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}

}  // namespace reprise::cuda
