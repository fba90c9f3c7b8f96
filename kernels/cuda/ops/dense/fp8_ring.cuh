// The ring through which one thread feeds a product of FP8 operands. A stage holds one block of
// inputs.
#pragma once

#include <algorithm>

#include "kernels/cuda/ops/dense/fp8_product.h"
#include "kernels/cuda/ops/dense/ring_product.cuh"
#include "kernels/cuda/ops/dense/tile_bands.h"
#include "kernels/cuda/ops/dense/tiles.cuh"
#include "kernels/cuda/ops/dense/weight_layout.h"

namespace reprise::cuda {

// Leaves room for the small kernels before a product, which are still running when it starts.
inline constexpr int kRingBudgetBytes = 221 << 10;
inline constexpr int kMostStages = 24;
inline constexpr int kCodeBytes = kWeightTile * kFp8Block;

// Tiles of `kTileRows` rows by `kTiles` times 64 outputs, in a block that keeps `kStaging` bytes
// for its results.
template <int kTileRows, int kTiles, int kStaging>
struct Fp8Ring {
  static constexpr int kRows = kTileRows;
  static constexpr int kWeightTiles = kTiles;
  static constexpr int kOutputs = kWeightTiles * kWeightTile;

  // A stage has the weights' codes, x's codes, x's scales and the weights' scales.
  static constexpr int kX = kWeightTiles * kCodeBytes;
  static constexpr int kXScales = kX + kRows * kFp8Block;
  static constexpr int kWeightScales = kX + Fp8InputBlockBytes(kRows);
  static constexpr int kStageBytes =
      AlignUp(kWeightScales + kWeightTiles * kBlockScaleBytes, kTileAlignment);
  static constexpr int kStages = std::min((kRingBudgetBytes - kStaging) / kStageBytes, kMostStages);
  static constexpr int kRingBytes = kStages * kStageBytes;
  static constexpr int kSharedBytes = kRingBytes + kStaging + kTileAlignment;

  static constexpr int Count(const Product& product, int row_tiles) {
    return row_tiles * CeilDiv(product.shape.outputs, kOutputs) * product.shape.result_parts();
  }

  static LaunchShape Grid(const Queue& queue, const Product& product, int threads) {
    const int tiles = Count(product, MostRowTiles(product, kRows));
    return {dim3(PersistentBlocks(product, tiles, queue.multiprocessors)), threads, kSharedBytes};
  }
};

struct StagedPlace : TilePlace {
  int row_tile;
  int first_block;
  int stages;
};

// Neighbours run at the same time, so they share what L2 should serve. In a band, a slice ends
// before the next starts, which keeps its part of x there, but a kSum tile has all the slices.
// Where row tiles have weights of their own, x is shared.
template <typename T>
__device__ StagedPlace PlaceOf(const Product& product, int row_tiles, int tile) {
  const ProductShape& shape = product.shape;
  const int across = CeilDiv(shape.outputs, T::kOutputs);
  constexpr int kBand = 33;  // A quarter of an H100's multiprocessors.
  const int weight_tiles = across * shape.result_parts();
  const auto [row_tile, weight_tile] =
      InBands(tile, row_tiles, weight_tiles, product.routed() ? 1 : kBand);
  const int slice = weight_tile / across;
  const int end = shape.result == ProductResult::kSum ? shape.inputs : shape.slice_ends[slice];
  return {{RowTileAt(product, T::kRows, row_tile), weight_tile % across * T::kOutputs, slice},
          row_tile,
          shape.SliceBegin(slice) / kFp8Block,
          CeilDiv(end - shape.SliceBegin(slice), kFp8Block)};
}

// Starts the copies of a tile's weights, a stage at a time.
template <typename T>
class WeightFeed {
 public:
  __device__ WeightFeed(const Product& product, const StagedPlace& place)
      : policy_(CachePolicy(/*read_once=*/!product.routed() || T::kRows < kFp8TileRows)) {
    const WeightLayout layout = WeightLayout::Of(product.shape);
    const auto* weight = static_cast<const std::byte*>(product.weight);
    const int first_tile = place.first_output / kWeightTile;
    const int64_t first = layout.Fp8Place(place.rows.expert, first_tile, place.first_block);
    codes_ = weight + first * kCodeBytes;
    scales_ = weight + layout.Scales(0, 0) + first * kBlockScaleBytes;
    stride_ = layout.expert_tiles();
    // A pass beyond the last outputs multiplies whatever its stage holds, and stores nothing.
    tiles_ = min(T::kWeightTiles, layout.expert_tiles() - first_tile);
  }

  // Claims the stage for x too.
  __device__ void Load(const RingCursor& ring, int stage) const {
    const int64_t skipped = stage * stride_;
    ring.Claim(tiles_ * (kCodeBytes + kBlockScaleBytes) + Fp8InputBlockBytes(T::kRows));
    LoadBytes(codes_ + skipped * kCodeBytes, tiles_ * kCodeBytes, ring, 0, policy_);
    LoadBytes(scales_ + skipped * kBlockScaleBytes, tiles_ * kBlockScaleBytes, ring,
              T::kWeightScales, policy_);
  }

 private:
  const uint64_t policy_;
  const std::byte* codes_;
  const std::byte* scales_;
  int stride_;
  int tiles_;
};

template <typename T>
__device__ void LoadTiles(const Product& product, RingCursor ring) {
  const ProductShape& shape = product.shape;
  int loaded_early = 0;
  if (product.may_load_early()) {
    const StagedPlace first = PlaceOf<T>(product, MostRowTiles(product, T::kRows), blockIdx.x);
    const WeightFeed<T> weights(product, first);
    for (RingCursor ahead = ring; loaded_early < min(T::kStages, first.stages); ahead.Advance()) {
      weights.Load(ahead, loaded_early++);
    }
  }
  AwaitEarlierKernels();

  constexpr int kXBytes = Fp8InputBlockBytes(T::kRows);
  const int row_tiles = RowTileCount(product, T::kRows);
  const uint64_t x_policy = CachePolicy(/*read_once=*/false);
  for (int tile = blockIdx.x; tile < T::Count(product, row_tiles);
       tile += gridDim.x, loaded_early = 0) {
    const StagedPlace place = PlaceOf<T>(product, row_tiles, tile);
    const WeightFeed<T> weights(product, place);
    const std::byte* x = product.fp8_x + Fp8InputBlockAt(T::kRows, CeilDiv(shape.inputs, kFp8Block),
                                                         place.row_tile, place.first_block);
    for (int stage = 0; stage < place.stages; ++stage, ring.Advance()) {
      if (stage >= loaded_early) weights.Load(ring, stage);
      LoadBytes(x + stage * kXBytes, kXBytes, ring, T::kX, x_policy);
    }
  }
}

// Starts the tensor cores on one block of inputs. AwaitProducts ends it.
template <int kCount>
__device__ void StartBlock(SharedAddress left_tile, SharedAddress right_tile,
                           float (&block)[kCount]) {
  constexpr int kStepBytes = 32;
  const uint64_t left = Operand(left_tile);
  const uint64_t right = Operand(right_tile);
  Pin(block);
  BeginProducts();
  GroupMultiplyAddFp8<Earlier::kDiscard>(left, right, block);
#pragma unroll
  for (int along = kStepBytes; along < kFp8Block; along += kStepBytes) {
    GroupMultiplyAddFp8(Advanced(left, along), Advanced(right, along), block);
  }
  EndProducts();
}

}  // namespace reprise::cuda
