#pragma once

#include <cuda_runtime_api.h>

#include "common/base/ceil_div.h"

namespace reprise::cuda {

// The least shared memory that a supported GPU gives a block: that of sm_86, sm_89 and sm_12x.
inline constexpr int kLeastSharedBytes = 99 << 10;

// Where kernels are launched, and what launchers need to know of that GPU.
struct Queue {
  cudaStream_t stream = nullptr;
  int device = 0;
  int multiprocessors = 0;
  int max_shared_bytes = 0;  // For one block.
  int l2_bytes = 0;
  bool overlaps = false;  // Each kernel may start while the one before it ends.
  bool hopper = false;    // Use Hopper's instructions, which later GPUs lack.

  // How many blocks with that much shared memory a multiprocessor holds.
  int BlocksThatFit(int shared_bytes) const {
    constexpr int kReservedBytes = 1024;  // By the driver, for each block.
    return (max_shared_bytes + kReservedBytes) / (shared_bytes + kReservedBytes);
  }
};

}  // namespace reprise::cuda
