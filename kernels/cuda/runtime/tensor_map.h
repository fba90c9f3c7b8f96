// Descriptions of bf16 tensors for Hopper's copy engine.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdint>

namespace reprise::cuda {

// Every box is this wide: 128 bytes, the span of the shared-memory swizzle.
inline constexpr int kBoxColumns = 64;

// [planes][rows][columns].
struct BoxedTensor {
  const void* data = nullptr;
  int64_t columns = 0;
  int64_t rows = 0;
  int box_rows = 0;
  int64_t planes = 1;
  int box_planes = 1;
  int64_t plane_stride = rows * columns;  // In elements.
  int64_t row_stride = columns;
};

// Takes well under a microsecond, so maps are made for each launch.
cudaError_t MakeTensorMap(const BoxedTensor& tensor, CUtensorMap& map);

}  // namespace reprise::cuda
