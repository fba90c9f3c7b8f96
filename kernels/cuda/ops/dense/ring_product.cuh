#pragma once

#include "kernels/cuda/device/wgmma.cuh"
#include "kernels/cuda/ops/dense/product.h"

namespace reprise::cuda {

static_assert(kProductBlock == kBoxColumns);

// Sets a warpgroup's `sums` to the product over the next `stages` stages of `ring`, whose operands
// are at these offsets in each stage, and releases the stages. A stage holds `kBlocks` blocks of
// each operand, one after another: `kLeftRows` and 2 * kCount rows each.
template <int kClusterBlocks, int kBlocks = 1, int kLeftRows = 0, int kCount>
__device__ void MultiplyStages(RingCursor& ring, int stages, int left_offset, int right_offset,
                               float (&sums)[kCount]) {
  constexpr int kSteps = kProductBlock / 16;
#pragma unroll
  for (float& sum : sums) sum = 0;
  RingCursor previous = ring;
#pragma unroll 1
  for (int stage = 0; stage < stages; ++stage) {
    ring.AwaitFilled();
    const uint64_t left = Operand(ring.memory() + left_offset);
    const uint64_t right = Operand(ring.memory() + right_offset);
    Pin(sums);
    BeginProducts();
#pragma unroll
    for (int step = 0; step < kBlocks * kSteps; ++step) {
      GroupMultiplyAdd(AtColumn(left, 16 * step, kLeftRows * BoxTile::kRowBytes),
                       AtColumn(right, 16 * step, 2 * kCount * BoxTile::kRowBytes), sums);
    }
    EndProducts();
    AwaitProducts<1>();
    if (stage > 0) previous.Release<kClusterBlocks>();
    previous = ring;
    ring.Advance();
  }
  AwaitProducts<0>();
  Pin(sums);
  if (stages > 0) previous.Release<kClusterBlocks>();
}

// For a block of two warpgroups that call `multiply` and a third, of which one thread calls `load`.
// The third keeps `kLoaderRegisters` for each thread, and gives the others the rest.
template <int kLoaderRegisters, typename Load, typename Multiply>
__device__ void LoadOrMultiply(int warp, const Load& load, const Multiply& multiply) {
  constexpr int kMultiplyingWarps = 2 * kGroupWarps;
  constexpr int kRegistersAtLaunch = 168;
  if (warp >= kMultiplyingWarps) {
    ShrinkRegisters<kLoaderRegisters>();
    if (warp == kMultiplyingWarps && LaneIndex() == 0) {
      load();
      AllowNextKernel();
    }
    __syncwarp();
  } else {
    GrowRegisters<(3 * kRegistersAtLaunch - kLoaderRegisters) / 2>();
    multiply();
  }
}

// Releases the next `stages` stages unread.
template <int kClusterBlocks>
__device__ void SkipStages(RingCursor& ring, int stages) {
  for (int stage = 0; stage < stages; ++stage, ring.Advance()) {
    ring.AwaitFilled();
    ring.Release<kClusterBlocks>();
  }
}

}  // namespace reprise::cuda
