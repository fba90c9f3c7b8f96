// The kernels that go with a product whose rows have adapters.
//
// The arithmetic of A x: a slice's inputs are cut into runs of 256. Each run has an fp32
// accumulator, which starts at +0 and takes 32 inputs at a time in two tensor-core steps: first
// inputs 0 to 3 of every 8, and then the others. The runs are added to +0 in ascending order.
// B t has one accumulator, which starts at +0 and takes ascending steps of 16 terms.
#pragma once

#include "kernels/contract/adapters.h"
#include "kernels/cuda/ops/dense/product.h"
#include "kernels/cuda/runtime/step_view.h"

namespace reprise::cuda {

// The most vectors t that a row has: one for each slice, or else for each block.
inline constexpr int kShrunkVectors = kMaxSlices;
static_assert(kMaxAdaptedBlocks <= kShrunkVectors);

// Zero between kernels.
struct ShrinkProgress {
  int32_t taken = 0;     // Jobs.
  int32_t finished = 0;  // Jobs, and then blocks that have seen them all finished.
};

struct AdaptedProduct {
  const AdapterTiles* tiles = nullptr;  // In the StepView.
  const std::byte* adapters = nullptr;
  AdaptedBlocks blocks;
  // As without adapters, but not kSum or kFloat. The base product leaves its parts in `out`, or
  // its interleaved factors in `scratch` if it is kGated.
  Product product;
  Bf16* shrunk = nullptr;  // [rows][kShrunkVectors][kMaxAdapterRank]
  ShrinkProgress* progress = nullptr;

  constexpr int vectors() const { return blocks.count * product.shape.slices; }
};

// Before the base product: makes each t.
cudaError_t LaunchShrink(const Queue& queue, const AdaptedProduct& adapted);
// After it: adds each B t, and applies the gate of a kGated product to every real row.
cudaError_t LaunchExpand(const Queue& queue, const AdaptedProduct& adapted);
// Both, with the same bits, right after a base product that `shares_gpu` and mostly beside it.
cudaError_t LaunchShrinkAndExpand(const Queue& queue, const AdaptedProduct& adapted);

}  // namespace reprise::cuda
