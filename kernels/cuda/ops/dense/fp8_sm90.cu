// The product of FP8 operands, for any number of rows. One thread feeds a ring whose stages hold a
// block of inputs each. The weights are the left operand, so a thread has two outputs, and their
// scales may be any. A warpgroup scales one block's sums while the other's are on the tensor cores.
#include <algorithm>

#include "kernels/cuda/ops/dense/fp8_product.h"
#include "kernels/cuda/ops/dense/ring_product.cuh"
#include "kernels/cuda/ops/dense/staged_part.cuh"
#include "kernels/cuda/ops/dense/transposed_result.cuh"
#include "kernels/cuda/ops/dense/weight_layout.h"

namespace reprise::cuda {
namespace {

// Leaves room for the small kernels before a product, which are still running when it starts.
constexpr int kSharedBytes = 221 << 10;
constexpr int kMostStages = 24;
constexpr int kCodeBytes = kWeightTile * kFp8Block;

// Tiles of `kTileRows` rows, of which each of `kGroupCount` warpgroups takes `kPassCount` times 64
// outputs.
template <int kTileRows, int kGroupCount, int kPassCount, int kClusterBlocks = 1>
struct Tiling {
  static constexpr int kRows = kTileRows;
  static constexpr int kGroups = kGroupCount;
  static constexpr int kPasses = kPassCount;
  static constexpr int kCluster = kClusterBlocks;
  static constexpr int kWeightTiles = kGroups * kPasses;
  static constexpr int kOutputs = kWeightTiles * kWeightTile;
  static constexpr int kReaders = kGroups * kGroupWarps;
  // Two passes need more registers than a block starts with, and take a whole warpgroup's.
  static constexpr int kThreads = (kReaders + (kPasses > 1 ? kGroupWarps : 1)) * kWarpSize;
  static constexpr bool kStagesParts = kRows >= 64;

  // A stage has the weights' codes, x's codes, x's scales and the weights' scales.
  static constexpr int kX = kWeightTiles * kCodeBytes;
  static constexpr int kXScales = kX + kRows * kFp8Block;
  static constexpr int kWeightScales = kX + Fp8InputBlockBytes(kRows);
  static constexpr int kStageBytes =
      AlignUp(kWeightScales + kWeightTiles * kBlockScaleBytes, kTileAlignment);
  static constexpr int kStagingBytes = kStagesParts ? kGroups * kPartStagingBytes : 0;
  static constexpr int kStages =
      std::min((kSharedBytes - kStagingBytes) / kStageBytes, kMostStages);

  static constexpr int Count(const Product& product, int row_tiles) {
    return CeilDiv(row_tiles, kCluster) * kCluster * CeilDiv(product.shape.outputs, kOutputs) *
           product.shape.slices;
  }
};

struct StagedPlace : TilePlace {
  int row_tile;
  int first_block;
  int stages;
};

// Neighbours run at the same time, so they share what L2 should serve. A slice ends before the next
// starts, which keeps its part of x there. Where row tiles have weights of their own, x is shared.
template <typename T>
__device__ StagedPlace PlaceOf(const Product& product, int row_tiles, int tile) {
  const ProductShape& shape = product.shape;
  const int across = CeilDiv(shape.outputs, T::kOutputs);
  const int down = CeilDiv(row_tiles, T::kCluster) * T::kCluster;
  const int row_tile = product.routed() ? tile / (across * shape.slices) : tile % down;
  const int weight_tile = product.routed() ? tile % (across * shape.slices) : tile / down;
  const int slice = weight_tile / across;
  // A pair's second block may have no rows. It reads the last, and stores nothing.
  return {{RowTileAt(product, T::kRows, row_tile), weight_tile % across * T::kOutputs, slice},
          min(row_tile, row_tiles - 1),
          shape.SliceBegin(slice) / kFp8Block,
          CeilDiv(shape.slice_ends[slice] - shape.SliceBegin(slice), kFp8Block)};
}

// Starts the copies of a tile's weights, a stage at a time.
template <typename T>
class WeightFeed {
 public:
  __device__ WeightFeed(const Product& product, const StagedPlace& place)
      : policy_(CachePolicy(/*read_once=*/!product.routed() || T::kPasses == 1)) {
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
    const int share = tiles_ * kCodeBytes / T::kCluster;
    const int offset = blockIdx.x % T::kCluster * share;
    const std::byte* codes = codes_ + skipped * kCodeBytes + offset;
    if constexpr (T::kCluster == 1) {
      LoadBytes(codes, share, ring, offset, policy_);
    } else {
      LoadBytesIntoPair(codes, share, ring, offset, policy_);
    }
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
    const std::byte* x =
        product.fp8_x +
        (int64_t{place.row_tile} * CeilDiv(shape.inputs, kFp8Block) + place.first_block) * kXBytes;
    for (int stage = 0; stage < place.stages; ++stage, ring.Advance()) {
      if (stage >= loaded_early) weights.Load(ring, stage);
      LoadBytes(x + stage * kXBytes, kXBytes, ring, T::kX, x_policy);
    }
  }
}

// Adds one stage's block to a warp's sums for the stage's weight tile `tile`.
template <typename T>
__device__ void AddBlock(SharedAddress stage, int tile, int warp, float (&block)[T::kRows / 2],
                         float (&sums)[T::kRows / 2]) {
  constexpr int kStepBytes = 32;
  const uint64_t left = Operand(stage + tile * kCodeBytes);
  const uint64_t right = Operand(stage + T::kX);
  Pin(block);
  BeginProducts();
  GroupMultiplyAddFp8<Earlier::kDiscard>(left, right, block);
#pragma unroll
  for (int along = kStepBytes; along < kFp8Block; along += kStepBytes) {
    GroupMultiplyAddFp8(Advanced(left, along), Advanced(right, along), block);
  }
  EndProducts();

  const float* of_outputs = PointerTo<float>(stage + T::kWeightScales + tile * kBlockScaleBytes) +
                            warp % kGroupWarps * 16 + LaneIndex() / 4;
  const float of_output[2] = {of_outputs[0], of_outputs[8]};
  const float4* of_rows = PointerTo<float4>(stage + T::kXScales) + LaneIndex() % 4;
  float4 next = of_rows[0];
  AwaitProducts<0>();
  Pin(block);
#pragma unroll
  for (int first = 0; first < T::kRows / 2; first += 8) {
    const float of_row[4] = {next.x, next.y, next.z, next.w};
    if (first + 8 < T::kRows / 2) next = of_rows[first / 2 + 4];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float scale = of_row[i / 4 * 2 + i % 2] * of_output[i / 2 % 2];
      sums[first + i] = fmaf(block[first + i], scale, sums[first + i]);
    }
  }
  Pin(sums);
}

template <typename T>
__device__ void MultiplyTiles(const Product& product, RingCursor ring, int warp,
                              SharedAddress staging) {
  AwaitEarlierKernels();
  const int row_tiles = RowTileCount(product, T::kRows);
  float block[T::kRows / 2] = {};
  for (int tile = blockIdx.x; tile < T::Count(product, row_tiles); tile += gridDim.x) {
    float sums[T::kPasses][T::kRows / 2] = {};
    const int stages = __shfl_sync(kAllLanes, PlaceOf<T>(product, row_tiles, tile).stages, 0);
#pragma unroll 1
    for (int stage = 0; stage < stages; ++stage, ring.Advance()) {
      ring.AwaitFilled();
#pragma unroll
      for (int pass = 0; pass < T::kPasses; ++pass) {
        AddBlock<T>(ring.memory(), pass * T::kGroups + warp / kGroupWarps, warp, block, sums[pass]);
      }
      ring.Release<T::kCluster>();
    }
    TilePlace place = PlaceOf<T>(product, row_tiles, tile);
#pragma unroll
    for (int pass = 0; pass < T::kPasses; ++pass, place.first_output += T::kGroups * kWeightTile) {
      if constexpr (T::kStagesParts) {
        if (product.shape.result == ProductResult::kParts) {
          StorePart(sums[pass], product, place, warp, staging);
          continue;
        }
      }
      StoreTransposedResult(sums[pass], product, place, warp);
    }
  }
}

template <typename T>
__global__ void __launch_bounds__(T::kThreads, 1)
    Fp8Product(const __grid_constant__ Product product) {
  __shared__ RingBarriers<T::kStages> barriers;
  if (threadIdx.x == 0) barriers.Initialize(T::kReaders * T::kCluster);
  T::kCluster == 1 ? __syncthreads() : SynchronizeCluster();
  const SharedAddress memory = AlignedDynamicShared();
  const RingCursor ring(barriers, T::kStages, memory, T::kStageBytes);
  const int warp = WarpIndex();

  const auto load = [&] { LoadTiles<T>(product, ring); };
  const auto multiply = [&] {
    MultiplyTiles<T>(product, ring, warp, memory + T::kStages * T::kStageBytes);
  };
  if constexpr (T::kPasses > 1) {
    LoadOrMultiply</*kLoaderRegisters=*/40>(warp, load, multiply);
  } else if (warp < T::kReaders) {
    multiply();
  } else if (LaneIndex() == 0) {
    load();
    AllowNextKernel();
  }
  // A block's barriers must outlast its partner's last release.
  if constexpr (T::kCluster > 1) SynchronizeCluster();
}

template <typename T>
cudaError_t LaunchTiling(const Queue& queue, const Product& product) {
  if (const cudaError_t error = LaunchRoundInputs(queue, product, T::kRows)) return error;
  // Fewer blocks with equal shares finish sooner than a last round on part of the GPU.
  const int tiles = T::Count(product, MostRowTiles(product, T::kRows)) / T::kCluster;
  const int resident = queue.multiprocessors / T::kCluster;
  const int clusters =
      product.routed() ? std::min(tiles, resident) : CeilDiv(tiles, CeilDiv(tiles, resident));
  constexpr int kBytes = T::kStages * T::kStageBytes + T::kStagingBytes + kTileAlignment;
  return Launch<Fp8Product<T>>(
      queue, {dim3(clusters * T::kCluster), T::kThreads, kBytes, T::kCluster}, product);
}

template <int kGroups>
cudaError_t LaunchForGroups(const Queue& queue, const Product& product) {
  const int rows = product.TileRows(kFp8TileRows);
  if (rows <= 16) return LaunchTiling<Tiling<16, kGroups, 1>>(queue, product);
  if (rows <= 32) return LaunchTiling<Tiling<32, kGroups, 1>>(queue, product);
  if (rows <= 64) return LaunchTiling<Tiling<64, kGroups, 1>>(queue, product);
  if (rows <= 96) return LaunchTiling<Tiling<96, kGroups, 1>>(queue, product);
  return LaunchTiling<Tiling<kFp8TileRows, kGroups, 1>>(queue, product);
}

}  // namespace

cudaError_t LaunchFp8Product(const Queue& queue, const Product& product, Fp8Tile tile) {
  switch (tile) {
    case Fp8Tile::k64:
      return LaunchForGroups<1>(queue, product);
    case Fp8Tile::k128:
      return LaunchForGroups<2>(queue, product);
    case Fp8Tile::k256:
      return LaunchTiling<Tiling<kFp8TileRows, 2, 2>>(queue, product);
    case Fp8Tile::k256Paired:
      return LaunchTiling<Tiling<kFp8TileRows, 2, 2, 2>>(queue, product);
  }
  return cudaErrorNotSupported;
}

}  // namespace reprise::cuda
