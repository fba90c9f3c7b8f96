// The kernel with which ranks on one GPU exchange blocks. Ranks wait for each other inside it,
// because their graphs are replayed with no help from the host.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/runtime/queue.h"

namespace reprise::cuda {

inline constexpr int kMaxCopyRanks = 16;
// Few, for every rank's blocks must be resident at once, beside the other ranks' kernels.
inline constexpr int kDeviceCopyBlocks = 4;

// One rank's part of a transfer. Blocks are aligned to 16 bytes, and so long.
struct DeviceCopy {
  int ranks = 0;
  int64_t bytes = 0;
  const std::byte* sources[kMaxCopyRanks] = {};
  std::byte* targets[kMaxCopyRanks] = {};
  // These two are common to all ranks, and start as zeros.
  unsigned* arrivals = nullptr;  // [kDeviceCopyBlocks]
  const int* give_up = nullptr;  // In pinned host memory.
};

// Loading a kernel can wait for those that are running, so this one must be loaded before any runs.
cudaError_t LoadDeviceCopy();

// Starts copying once every rank has reached this launch, and ends once every rank has copied.
cudaError_t LaunchDeviceCopy(const Queue& queue, const DeviceCopy& copy);

}  // namespace reprise::cuda
