// Asking L2 for memory before it is needed.
#pragma once

#include <cstddef>

namespace reprise::cuda {

// Starts bringing `bytes` at `data` into L2, as one of `sharers` threads that divide them. No value
// is read, so it may come before AwaitEarlierKernels whatever those kernels write.
__device__ inline void PrefetchToL2(const void* data, int bytes, int sharer = 0, int sharers = 1) {
  constexpr int kFetchBytes = 64;  // What L2 takes from memory at once.
  for (int offset = sharer * kFetchBytes; offset < bytes; offset += sharers * kFetchBytes) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(
        __cvta_generic_to_global(static_cast<const std::byte*>(data) + offset)));
  }
}

}  // namespace reprise::cuda
