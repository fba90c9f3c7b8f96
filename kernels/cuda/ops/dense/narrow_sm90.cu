// A product of few rows is a race to read the weights. One block on each multiprocessor keeps a
// deep ring of copies in flight, and fills it with weights before the kernel that makes its rows
// has finished, so memory stays busy through the small kernels between two products. From a few
// dozen rows on, reading x again for each tile makes L2 the limit, so a cluster shares those loads.
//
// Measured slower on an H100: half the ring, so that two products fit on a multiprocessor (7% on a
// step), and prefetching past the ring into L2 (3% to 9%). Four warpgroups gain nothing.
#include <algorithm>

#include "kernels/cuda/ops/dense/staged_result.cuh"
#include "kernels/cuda/ops/dense/weight_stage.cuh"

namespace reprise::cuda {
namespace {

// Leaves room for the small kernels before a product, which are still running when it starts.
constexpr int kRingBytes = 221 << 10;
constexpr int kMostStages = 32;
// Beside an adapters' kernel, whose loads queue behind these, fewer bytes of bf16 weights are in
// flight. The gap that it leaves between two products is longer, so more are fetched ahead.
constexpr int kSharingBytesInFlight = 64 << 10;
constexpr int kSharingBytesAhead = 128 << 10;

// A ring for tiles of `kTileRows` by `kGroups` warpgroups, with `kStageBlocks` blocks in a stage.
template <WeightFormat kFormat, int kTileRows, int kGroups, int kStageBlocks>
struct Ring {
  using Weights = WeightStage<kFormat, kGroups, kStageBlocks>;
  using Boxes = StageBoxes<kStageBlocks>;
  using Tiles = ProductTiles<kTileRows, kGroups * kGroupRows>;

  static constexpr int kRows = kTileRows;
  static constexpr int kBlocks = kStageBlocks;
  static constexpr int kReaders = kGroups * kGroupWarps;
  static constexpr int kThreads = (kReaders + 1) * kWarpSize;
  static constexpr int kXBytes = kBlocks * kRows * BoxTile::kRowBytes;
  static constexpr int kStageBytes = Weights::kBytes + kXBytes;
  static constexpr int kStagingBytes = StagingBytesFor(kRows, kGroups);
  static constexpr int kStages = std::min((kRingBytes - kStagingBytes) / kStageBytes, kMostStages);
  static constexpr int kSharedBytes = kStages * kStageBytes + kStagingBytes + kTileAlignment;
  static constexpr bool kYields = kFormat == WeightFormat::kBf16;
  static constexpr int kSharingStages =
      std::clamp(kSharingBytesInFlight / Weights::kBytes, 2, kStages);
  static constexpr int kStagesAhead = kSharingBytesAhead / Weights::kBytes;
  static constexpr int kCluster = kRows >= kLeastClusterRows ? kAnyCluster : 1;

  __device__ static int Cluster() { return kCluster == kAnyCluster ? ClusterBlocks() : kCluster; }
};

template <typename R>
__device__ void LoadTiles(const CUtensorMap& weight, const CUtensorMap& x, const Product& product,
                          RingCursor ring) {
  const ProductShape& shape = product.shape;
  const int cluster = R::Cluster();
  const bool yields = R::kYields && shape.shares_gpu;
  const uint64_t policy = CachePolicy(/*read_once=*/shape.rows <= R::kRows || product.routed());
  const auto load_weights = [&](const RingCursor& target, const TilePlace& place, int stage) {
    target.Claim(R::Weights::CopiedBytes(shape) + R::kXBytes);
    R::Weights::Load(weight, product, place, stage, target, policy);
  };

  PrefetchMap(x);
  int loaded_early = 0;
  if (product.may_load_early() || product.expert_tiles.settled) {
    const typename R::Tiles tiles(product, cluster);
    const TilePlace first = tiles.First() < tiles.count() ? tiles.At(tiles.First()) : TilePlace{};
    const int stages = min(R::kStages, first.blocks / R::kBlocks);
    for (RingCursor ahead = ring; loaded_early < stages; ahead.Advance()) {
      load_weights(ahead, first, loaded_early++);
    }
    const int end = yields ? min(stages + R::kStagesAhead, first.blocks / R::kBlocks) : 0;
    for (int stage = stages; stage < end; ++stage) {
      PrefetchBox(weight, R::Boxes::Corner(first.first_output, first.first_column, stage));
    }
  }
  AwaitEarlierKernels();
  if (shape.shares_gpu) AllowNextKernel();

  const typename R::Tiles tiles(product, cluster);
  RingCursor oldest = ring;
  int in_flight = 0;
  for (int tile = tiles.First(); tile < tiles.count(); tile = tiles.Next(tile), loaded_early = 0) {
    const TilePlace place = tiles.At(tile);
    const int x_column = shape.FirstXColumn(place.first_output) + place.first_column;
    for (int stage = 0; stage < place.blocks / R::kBlocks; ++stage, ring.Advance()) {
      if (stage >= loaded_early) {
        for (; yields && in_flight >= R::kSharingStages; --in_flight, oldest.Advance()) {
          oldest.AwaitFilled();
        }
        load_weights(ring, place, stage);
      }
      ++in_flight;
      const BoxCorner corner = R::Boxes::Corner(place.rows.first_row, x_column, stage);
      if (cluster == 1) {
        LoadBox(x, corner, ring, R::Weights::kBytes);
      } else if (((stage - blockIdx.x) & (cluster - 1)) == 0) {  // The blocks take turns.
        LoadBoxIntoCluster(x, corner, ring, R::Weights::kBytes, CachePolicy(/*read_once=*/false));
      }
    }
  }
  // Only now: the next product's early loads should fill the gap after this one, not compete.
  AllowNextKernel();
  if (cluster > 1) ring.AwaitAllReleased();
}

template <typename R>
__global__ void __launch_bounds__(R::kThreads)
    NarrowProduct(const __grid_constant__ CUtensorMap weight, const __grid_constant__ CUtensorMap x,
                  const __grid_constant__ Product product) {
  __shared__ RingBarriers<R::kStages> barriers;
  if (threadIdx.x == 0) barriers.Initialize(R::kReaders * R::Cluster());
  R::Cluster() == 1 ? __syncthreads() : SynchronizeCluster();
  const SharedAddress memory = AlignedDynamicShared();
  RingCursor ring(barriers, R::kStages, memory, R::kStageBytes);
  const int warp = WarpIndex();

  if (warp == R::kReaders) {
    if (LaneIndex() == 0) LoadTiles<R>(weight, x, product, ring);
    return;
  }
  AwaitEarlierKernels();
  if (product.shape.shares_gpu) AllowNextKernel();
  const typename R::Tiles tiles(product, R::Cluster());
  for (int tile = tiles.First(); tile < tiles.count(); tile = tiles.Next(tile)) {
    const TilePlace place = tiles.At(tile);
    float sums[R::kRows / 2];
    R::Weights::template Multiply<R::kCluster>(product.shape, ring, place.blocks / R::kBlocks, warp,
                                               sums);
    StoreResult(sums, product, place, warp, memory + R::kStages * R::kStageBytes);
  }
}

template <typename R>
cudaError_t LaunchRing(const Queue& queue, const Product& product, int cluster) {
  const ProductShape& shape = product.shape;
  CUtensorMap weight = {};
  CUtensorMap x;
  for (const cudaError_t error :
       {R::Weights::MakeMap(product, weight),
        MakeTensorMap(R::Boxes::Of(product.x, shape.rows, shape.x_columns, R::kRows), x)}) {
    if (error != cudaSuccess) return error;
  }
  const dim3 grid(R::Tiles::Blocks(product, queue.multiprocessors, cluster));
  return Launch<NarrowProduct<R>>(queue, {grid, R::kThreads, R::kSharedBytes, cluster}, weight, x,
                                  product);
}

bool DividesIntoStages(const ProductShape& shape, int blocks) {
  return shape.head_stride % kProductBlock == 0 &&
         std::all_of(shape.slice_ends, shape.slice_ends + shape.slices,
                     [=](int end) { return end % (blocks * kProductBlock) == 0; });
}

// Handing a stage over costs the same whatever its size, so small tiles take several blocks at
// a time, where the slices divide that way. Three are for gpt-oss, which is 45 blocks wide.
template <WeightFormat kFormat, int kRows, int kGroups>
cudaError_t LaunchTiled(const Queue& queue, const Product& product, int cluster) {
  constexpr int kBlockBytes = Ring<kFormat, kRows, kGroups, 1>::kStageBytes;
  constexpr int kBlocks = kBlockBytes <= (12 << 10) ? 4 : kBlockBytes <= (24 << 10) ? 2 : 1;
  if constexpr (kFormat != WeightFormat::kMxfp4) {
    if (DividesIntoStages(product.shape, kBlocks)) {
      return LaunchRing<Ring<kFormat, kRows, kGroups, kBlocks>>(queue, product, cluster);
    }
  }
  if constexpr ((kFormat == WeightFormat::kMxfp4 || kFormat == WeightFormat::kBf16) &&
                kBlockBytes <= (18 << 10)) {
    if (DividesIntoStages(product.shape, 3)) {
      return LaunchRing<Ring<kFormat, kRows, kGroups, 3>>(queue, product, cluster);
    }
  }
  return LaunchRing<Ring<kFormat, kRows, kGroups, 1>>(queue, product, cluster);
}

template <WeightFormat kFormat, int kGroups>
cudaError_t LaunchForGroups(const Queue& queue, const Product& product, int cluster) {
  constexpr bool kTall = kFormat == WeightFormat::kBf16;  // Widening needs registers too.
  const int rows = product.TileRows(kTall ? 256 : 128);
  if constexpr (kTall) {
    if (rows > 224) return LaunchTiled<kFormat, 256, kGroups>(queue, product, cluster);
    if (rows > 192) return LaunchTiled<kFormat, 224, kGroups>(queue, product, cluster);
    if (rows > 160) return LaunchTiled<kFormat, 192, kGroups>(queue, product, cluster);
    if (rows > 128) return LaunchTiled<kFormat, 160, kGroups>(queue, product, cluster);
  }
  if (rows <= 8) return LaunchTiled<kFormat, 8, kGroups>(queue, product, cluster);
  if (rows <= 16) return LaunchTiled<kFormat, 16, kGroups>(queue, product, cluster);
  if (rows <= 32) return LaunchTiled<kFormat, 32, kGroups>(queue, product, cluster);
  if (rows <= 64) return LaunchTiled<kFormat, 64, kGroups>(queue, product, cluster);
  if (rows <= 96) return LaunchTiled<kFormat, 96, kGroups>(queue, product, cluster);
  return LaunchTiled<kFormat, 128, kGroups>(queue, product, cluster);
}

}  // namespace

cudaError_t LaunchNarrowProduct(const Queue& queue, const Product& product, int warpgroups,
                                int cluster) {
  return WithFormat(product.shape.format, [&]<WeightFormat kFormat>() {
    if constexpr (kFormat == WeightFormat::kMxfp4) {
      return LaunchForGroups<kFormat, kMxfp4Warpgroups>(queue, product, cluster);
    } else {
      if constexpr (kFormat == WeightFormat::kNvfp4) {
        if (warpgroups == 4) return LaunchTiled<kFormat, 8, 4>(queue, product, cluster);
      }
      return warpgroups == 1 ? LaunchForGroups<kFormat, 1>(queue, product, cluster)
                             : LaunchForGroups<kFormat, 2>(queue, product, cluster);
    }
  });
}

}  // namespace reprise::cuda
