#pragma once

#include "kernels/cuda/device/wgmma.cuh"
#include "kernels/cuda/product/product.h"

namespace reprise::cuda {

static_assert(kProductBlock == kBoxColumns);

// Sets a warpgroup's `sums` to the product over the next `blocks` stages of `ring`, whose operands
// are at these offsets in each stage, and releases the stages.
template <int kClusterBlocks, int kCount>
__device__ void MultiplyStages(RingCursor& ring, int blocks, int left_offset, int right_offset,
                               float (&sums)[kCount]) {
#pragma unroll
  for (float& sum : sums) sum = 0;
  RingCursor previous = ring;
#pragma unroll 1
  for (int block = 0; block < blocks; ++block) {
    ring.AwaitFilled();
    const uint64_t left = Operand(ring.memory() + left_offset);
    const uint64_t right = Operand(ring.memory() + right_offset);
    Pin(sums);
    BeginProducts();
#pragma unroll
    for (int step = 0; step < kProductBlock / 16; ++step) {
      const int bytes = step * 16 * sizeof(Bf16);
      GroupMultiplyAdd(Advanced(left, bytes), Advanced(right, bytes), sums);
    }
    EndProducts();
    AwaitProducts<1>();
    if (block > 0) previous.Release<kClusterBlocks>();
    previous = ring;
    ring.Advance();
  }
  AwaitProducts<0>();
  Pin(sums);
  if (blocks > 0) previous.Release<kClusterBlocks>();
}

// Releases the next `blocks` stages unread.
template <int kClusterBlocks>
__device__ void SkipStages(RingCursor& ring, int blocks) {
  for (int block = 0; block < blocks; ++block, ring.Advance()) {
    ring.AwaitFilled();
    ring.Release<kClusterBlocks>();
  }
}

}  // namespace reprise::cuda
