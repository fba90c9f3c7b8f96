#pragma once

#include "kernels/cuda/device/wgmma.cuh"
#include "kernels/cuda/ops/dense/tiles.cuh"

namespace reprise::cuda {

inline constexpr int kStagedRows = 32;  // StorePart takes multiples of this.
inline constexpr int kStagedBytes = kStagedRows * BoxTile::kRowBytes;
inline constexpr int kPartStagingBytes = 2 * kStagedBytes;  // For each warpgroup.

// StoreTransposedResult for a warpgroup's part of one slice. Parts are much of the traffic, so they
// pass through shared memory and leave as whole cache lines.
template <int kCount>
__device__ void StorePart(const float (&sums)[kCount], const Product& product,
                          const TilePlace& place, int warp, SharedAddress staging) {
  constexpr int kRowsAtOnce = kGroupThreads / BoxTile::kVectors;
  const ProductShape& shape = product.shape;
  const int group = warp / kGroupWarps;
  const int lane = LaneIndex();
  const int own_row = threadIdx.x % kGroupThreads / BoxTile::kVectors;
  const int own_vector = lane % BoxTile::kVectors;
  const int output = place.first_output + group * kGroupRows + own_vector * kVectorElements;
  Bf16* out = static_cast<Bf16*>(product.out) + output +
              (int64_t{place.slice} * shape.rows + place.rows.first_row + own_row) * shape.outputs;
  const int rows = output < shape.outputs ? place.rows.rows : 0;

  SynchronizeWarpgroup(group);  // The last part has left.
#pragma unroll
  for (int first = 0; first < 2 * kCount; first += kStagedRows) {
    const BoxTile tile{staging + group * kPartStagingBytes +
                       first / kStagedRows % 2 * kStagedBytes};
#pragma unroll
    for (int row = 0; row < kStagedRows; row += 16) {
      StoreMatricesTransposed(
          RoundToFragments(sums + (first + row) / 2),
          tile.At(row + lane / 16 * 8 + lane % 8, 2 * (warp % kGroupWarps) + lane / 8 % 2));
    }
    SynchronizeWarpgroup(group);
#pragma unroll
    for (int row = 0; row < kStagedRows; row += kRowsAtOnce) {
      const Bf16Vector vector = LoadVector(PointerTo<Bf16>(tile.At(row + own_row, own_vector)));
      if (first + row + own_row < rows) StoreVector(vector, out + (first + row) * shape.outputs);
    }
  }
}

}  // namespace reprise::cuda
