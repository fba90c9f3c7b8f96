// StoreTransposedResult for a warpgroup with many rows. Storing a few bytes of each row at a time
// is slow, so results pass through shared memory and leave in runs of 64 or 128 bytes.
#pragma once

#include "kernels/cuda/device/l2.cuh"
#include "kernels/cuda/device/wgmma.cuh"
#include "kernels/cuda/ops/dense/transposed_result.cuh"

namespace reprise::cuda {

inline constexpr int kStagedRows = 32;  // Taller tiles have multiples of this.
inline constexpr int kStagedBytes = kStagedRows * BoxTile::kRowBytes;
inline constexpr int kGroupStagingBytes = 2 * kStagedBytes;  // For each warpgroup.

// The shared memory that a block of `groups` warpgroups needs for tiles of `rows`.
constexpr int StagingBytesFor(int rows, int groups) {
  return rows >= kStagedRows ? groups * kGroupStagingBytes : 0;
}

// For a result in which a warpgroup's outputs make `kColumns`. `stage(tile, first)` puts a warp's
// share of kStagedRows rows, from the tile's row `first`, into `tile`.
template <int kRows, int kColumns, typename Stage>
__device__ void StoreInRuns(const Stage& stage, const Product& product, const TilePlace& place,
                            int warp, SharedAddress staging) {
  using Tile = SwizzledTile<kColumns>;
  constexpr int kRowsAtOnce = kGroupThreads / Tile::kVectors;
  constexpr int kOutputsInColumn = kGroupRows / kColumns;
  const ProductShape& shape = product.shape;
  const int group = warp / kGroupWarps;
  const int own_row = threadIdx.x % kGroupThreads / Tile::kVectors;
  const int own_vector = threadIdx.x % Tile::kVectors;
  const int columns = shape.outputs / kOutputsInColumn;
  const int column =
      place.first_output / kOutputsInColumn + group * kColumns + own_vector * kVectorElements;
  Bf16* out = static_cast<Bf16*>(product.out) + column +
              (int64_t{place.slice} * shape.rows + place.rows.first_row + own_row) * columns;
  const int rows = column < columns ? place.rows.rows : 0;

  SynchronizeWarpgroup(group);  // The last result has left.
#pragma unroll
  for (int first = 0; first < kRows; first += kStagedRows) {
    const Tile tile{staging + group * kGroupStagingBytes + first / kStagedRows % 2 * kStagedBytes};
    stage(tile, first);
    SynchronizeWarpgroup(group);
#pragma unroll
    for (int row = 0; row < kStagedRows; row += kRowsAtOnce) {
      const Bf16Vector vector = LoadVector(PointerTo<Bf16>(tile.At(row + own_row, own_vector)));
      if (first + row + own_row < rows) {
        StoreVectorInL2(vector, out + (first + row) * columns, product.out_stays_in_l2);
      }
    }
  }
}

// For kParts.
template <int kCount>
__device__ void StorePart(const float (&sums)[kCount], const Product& product,
                          const TilePlace& place, int warp, SharedAddress staging) {
  const int lane = LaneIndex();
  const auto stage = [&](BoxTile tile, int first) {
#pragma unroll
    for (int row = 0; row < kStagedRows; row += 16) {
      StoreMatricesTransposed(
          RoundToFragments(sums + (first + row) / 2),
          tile.At(row + lane / 16 * 8 + lane % 8, 2 * (warp % kGroupWarps) + lane / 8 % 2));
    }
  };
  StoreInRuns<2 * kCount, kGroupRows>(stage, product, place, warp, staging);
}

// For kGated.
template <int kCount>
__device__ void StoreGated(const float (&sums)[kCount], const Product& product,
                           const TilePlace& place, int warp, SharedAddress staging) {
  const int first_output = place.first_output + 16 * warp;
  const float2 bias = first_output < product.shape.outputs
                          ? GateBias(product, place.rows.expert, first_output)
                          : float2{};
  const auto gated = [&](int first, Activation activation) {
    Fragments result;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float* four = sums + first / 2 + 4 * i;
      result.matrix[i] = Gated(RoundToPair(four[0] + bias.x, four[1] + bias.x),
                               RoundToPair(four[2] + bias.y, four[3] + bias.y), activation);
    }
    return result;
  };
  const auto stage = [&](SwizzledTile<kGroupRows / 2> tile, int first) {
    // One branch for all four matrices lets their arithmetic overlap.
    const Activation activation = product.shape.activation;
    StoreMatricesTransposed(activation == Activation::kClampedSwish
                                ? gated(first, Activation::kClampedSwish)
                                : gated(first, activation),
                            tile.At(LaneIndex(), warp % kGroupWarps));
  };
  StoreInRuns<2 * kCount, kGroupRows / 2>(stage, product, place, warp, staging);
}

// For any rows, and any result but kSum.
template <int kCount>
__device__ void StoreResult(const float (&sums)[kCount], const Product& product,
                            const TilePlace& place, int warp, SharedAddress staging) {
  if constexpr (2 * kCount >= kStagedRows) {
    if (product.shape.result == ProductResult::kParts) {
      return StorePart(sums, product, place, warp, staging);
    }
    if (product.shape.result == ProductResult::kGated) {
      return StoreGated(sums, product, place, warp, staging);
    }
    __builtin_assume(product.shape.result == ProductResult::kFloat);
  }
  StoreTransposedResult(sums, product, place, warp);
}

}  // namespace reprise::cuda
