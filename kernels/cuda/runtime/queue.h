#pragma once

#include <cuda_runtime_api.h>

#include "common/base/ceil_div.h"

namespace reprise::cuda {

// Where kernels are launched, and what launchers need to know of that GPU.
struct Queue {
  cudaStream_t stream = nullptr;
  int device = 0;
  int multiprocessors = 0;
  int max_shared_bytes = 0;  // For one block.
  // Use Hopper's instructions, and let each kernel start while the one before it ends.
  bool hopper = false;
};

}  // namespace reprise::cuda
