// Telling L2 what will be needed soon, and what will never be.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/device/math.cuh"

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

// StoreVector. If it is to `stay`, L2 evicts it last, so it should end in DiscardFromL2.
__device__ inline void StoreVectorInL2(const Bf16Vector& vector, Bf16* target, bool stay) {
  if (!stay) return StoreVector(vector, target);
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_last.b64 %0;" : "=l"(policy));
  asm volatile("st.global.L2::cache_hint.v4.b32 [%0], {%1,%2,%3,%4}, %5;" ::"l"(
                   __cvta_generic_to_global(target)),
               "r"(vector.pairs[0]), "r"(vector.pairs[1]), "r"(vector.pairs[2]),
               "r"(vector.pairs[3]), "l"(policy)
               : "memory");
}

// Spares L2 writing `count` values back to memory, as one of `sharers` threads that divide them. It
// counts as a write of anything to those values, and leaves their neighbours alone.
__device__ inline void DiscardFromL2(Bf16* values, int count, int sharer, int sharers) {
  constexpr uint64_t kLineBytes = 128;
  const uint64_t begin = __cvta_generic_to_global(values);
  const uint64_t end = begin + count * sizeof(Bf16);
#pragma unroll 1
  for (uint64_t line = ((begin + kLineBytes - 1) / kLineBytes + sharer) * kLineBytes;
       line + kLineBytes <= end; line += sharers * kLineBytes) {
    asm volatile("discard.global.L2 [%0], 128;" ::"l"(line) : "memory");
  }
}

}  // namespace reprise::cuda
