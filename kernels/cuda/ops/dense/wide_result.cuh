// How the wide products store a warp's 16 rows by 256 outputs: through a staging area of its own,
// from which the copy engine takes them while the warp goes on.
#pragma once

#include "kernels/cuda/device/tma.cuh"
#include "kernels/cuda/ops/dense/product.h"

namespace reprise::cuda {

inline constexpr int kWarpRows = 16;
inline constexpr int kSums = kWideOutputs / 2;  // In one thread.

constexpr int ResultColumns(ProductResult result) {
  return result == ProductResult::kGated ? kWideOutputs / 2 : kWideOutputs;
}
constexpr int StagingBytes(ProductResult result) {
  return kWarpRows * ResultColumns(result) * sizeof(Bf16);
}

inline cudaError_t MakeResultMap(const Product& product, CUtensorMap& map) {
  const ProductShape& shape = product.shape;
  return MakeTensorMap(
      {product.out, shape.result_columns(), shape.rows, kWarpRows, shape.result_parts()}, map);
}

__device__ inline void AwaitStagingFree() {
  if (LaneIndex() == 0) AwaitStoreSources();
  __syncwarp();
}

// Stores a warp's 16 rows; `fragments(i)` gives their columns 16i to 16i + 15.
template <int kColumns, typename MakeFragments>
__device__ void StoreRows(const MakeFragments& fragments, SharedAddress staging,
                          const CUtensorMap& out, BoxCorner corner) {
  constexpr int kStepsInBox = kBoxColumns / 16;
  AwaitStagingFree();
#pragma unroll
  for (int box = 0; box < kColumns / kBoxColumns; ++box) {
    const BoxTile tile{staging + box * kWarpRows * BoxTile::kRowBytes};
#pragma unroll
    for (int step = 0; step < kStepsInBox; ++step) {
      StoreMatrices(fragments(box * kStepsInBox + step),
                    tile.At(LaneIndex() % 16, 2 * step + LaneIndex() / 16));
    }
  }
  PublishToCopyEngine();
  __syncwarp();
  if (LaneIndex() != 0) return;
  for (int box = 0; box < kColumns / kBoxColumns; ++box) {
    StoreBox(staging + box * kWarpRows * BoxTile::kRowBytes, out,
             {corner.column + box * kBoxColumns, corner.row, corner.plane});
  }
}

template <Activation kActivation>
__device__ void StoreGated(const float (&sums)[kSums], SharedAddress staging,
                           const CUtensorMap& out, BoxCorner corner) {
  const auto gated = [&](int i) {
    const Fragments a = RoundToFragments(sums + 16 * i);
    const Fragments b = RoundToFragments(sums + 16 * i + 8);
    return Fragments{{Gated(a.matrix[0], a.matrix[2], kActivation),
                      Gated(a.matrix[1], a.matrix[3], kActivation),
                      Gated(b.matrix[0], b.matrix[2], kActivation),
                      Gated(b.matrix[1], b.matrix[3], kActivation)}};
  };
  StoreRows<kWideOutputs / 2>(gated, staging, out, {corner.column / 2, corner.row});
}

// Stores one slice's sums, for a kGated or kParts result. `corner` counts in the product's outputs.
template <ProductResult kResult>
__device__ void StoreSums(const float (&sums)[kSums], Activation activation, SharedAddress staging,
                          const CUtensorMap& out, BoxCorner corner) {
  if constexpr (kResult == ProductResult::kParts) {
    StoreRows<kWideOutputs>([&](int i) { return RoundToFragments(sums + 8 * i); }, staging, out,
                            corner);
  } else if (activation == Activation::kSilu) {
    StoreGated<Activation::kSilu>(sums, staging, out, corner);
  } else if (activation == Activation::kGeluTanh) {
    StoreGated<Activation::kGeluTanh>(sums, staging, out, corner);
  } else {
    StoreGated<Activation::kClampedSwish>(sums, staging, out, corner);
  }
}

}  // namespace reprise::cuda
