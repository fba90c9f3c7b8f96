// The experts' product where each expert has many rows. It is bound by memory and by the tensor
// cores alike, so a tile takes all of an expert's rows and its weights are read once. The weights
// are the left operand, which lets the tile's height follow the rows in small steps. The two blocks
// of a cluster take neighbouring outputs, and share each load of rows.
#include <algorithm>

#include "kernels/cuda/ops/dense/staged_result.cuh"
#include "kernels/cuda/ops/dense/tile_dealer.cuh"
#include "kernels/cuda/ops/dense/weight_stage.cuh"

namespace reprise::cuda {
namespace {

constexpr int kCluster = 2;
constexpr int kReaders = 2 * kGroupWarps;
constexpr int kThreads = 3 * kGroupThreads;
constexpr int kOutputs = 2 * kGroupRows;
constexpr int kStepBytes = kRoutedRowStep * BoxTile::kRowBytes;
constexpr int kStages = 4;

using Dealer = TileDealer<kCluster, kOutputs>;
template <WeightFormat kFormat>
using Weights = WeightStage<kFormat, kOutputs / kGroupRows, /*kBlocks=*/1>;
template <WeightFormat kFormat>
constexpr int kStageBytes = Weights<kFormat>::kBytes + kRoutedRows * BoxTile::kRowBytes;

struct RoutedMaps {
  CUtensorMap x;
  CUtensorMap weight;
};

// A short tile goes through the ring faster than memory answers. So its bf16 weights are brought
// into L2 a lap ahead, unless all tiles are so short that memory has no bandwidth to spare.
__device__ void PrefetchNextLap(const CUtensorMap& weight, const ProductShape& shape,
                                const TilePlace& place, int block) {
  if (block % kStages != 0 || shape.rows < shape.experts * (kRoutedRows / 2)) return;
  const int row = place.rows.expert * shape.outputs + place.first_output;
  const int end = min(block + 2 * kStages, shape.inputs / kProductBlock);
  for (int later = block + kStages; later < end; ++later) {
    PrefetchBox(weight, {later * kProductBlock, row});
  }
}

template <WeightFormat kFormat>
__device__ void LoadStage(const RoutedMaps& maps, const Product& product, const TilePlace& place,
                          int block, const RingCursor& ring) {
  const int steps = CeilDiv(place.rows.rows, kRoutedRowStep);
  ring.Claim(Weights<kFormat>::CopiedBytes(product.shape) + steps * kStepBytes);
  Weights<kFormat>::Load(maps.weight, product, place, block, ring, CachePolicy(/*read_once=*/true));
  for (int step = blockIdx.x % kCluster; step < steps; step += kCluster) {
    LoadBoxIntoCluster(
        maps.x, {block * kProductBlock, place.rows.first_row + step * kRoutedRowStep}, ring,
        Weights<kFormat>::kBytes + step * kStepBytes, CachePolicy(/*read_once=*/false));
  }
  if (kFormat == WeightFormat::kBf16) PrefetchNextLap(maps.weight, product.shape, place, block);
}

// Instructions name their number of rows, so each height has code of its own. Quantised weights get
// every other one: with them all, the assembler runs out of registers and serialises the products.
template <WeightFormat kFormat, ProductResult kResult, int kRows = kRoutedRowStep>
__device__ void MultiplyTile(const Product& product, TilePlace place, RingCursor& ring, int warp,
                             SharedAddress staging) {
  constexpr int kNextRows = kRows + (kFormat == WeightFormat::kBf16 ? 1 : 2) * kRoutedRowStep;
  static_assert(kRows <= kRoutedRows);
  if constexpr (kRows < kRoutedRows) {
    if (place.rows.rows > kRows) {
      return MultiplyTile<kFormat, kResult, kNextRows>(product, place, ring, warp, staging);
    }
  }
  const int slices = kResult == ProductResult::kGated ? 1 : product.shape.slices;
  for (place.slice = 0; place.slice < slices; ++place.slice) {
    float sums[kRows / 2];
    Weights<kFormat>::template Multiply<kCluster>(
        product.shape, ring, product.shape.SliceBlocks(place.slice), warp, sums);
    if constexpr (kResult == ProductResult::kGated) {
      StoreGated(sums, product, place, warp, staging);
    } else {
      StorePart(sums, product, place, warp, staging);
    }
  }
}

template <WeightFormat kFormat, ProductResult kResult>
__global__ void __launch_bounds__(kThreads, 1)
    RoutedProduct(const __grid_constant__ RoutedMaps maps,
                  const __grid_constant__ Product product) {
  __shared__ RingBarriers<kStages> barriers;
  __shared__ Dealer::Shared tickets;
  if (threadIdx.x == 0) {
    tickets.Initialize(kReaders);
    barriers.Initialize(kReaders * kCluster);
    PrefetchMap(maps.x);
  }
  SynchronizeCluster();
  const SharedAddress memory = AlignedDynamicShared();
  RingCursor ring(barriers, kStages, memory, kStageBytes<kFormat>);
  const int warp = WarpIndex();
  AwaitEarlierKernels();

  Dealer dealer(product, tickets);
  const auto load = [&] {
    dealer.LoadEach(CeilDiv(product.shape.inputs, kProductBlock),
                    [&](const TilePlace& place, int block) {
                      LoadStage<kFormat>(maps, product, place, block, ring);
                      ring.Advance();
                    });
  };
  LoadOrMultiply</*kLoaderRegisters=*/56>(warp, load, [&] {
    dealer.MultiplyEach([&](const TilePlace& place) {
      MultiplyTile<kFormat, kResult>(product, place, ring, warp,
                                     memory + kStages * kStageBytes<kFormat>);
    });
  });
  SynchronizeCluster();  // A block's barriers must outlast its partner's last release.
}

template <WeightFormat kFormat, ProductResult kResult>
cudaError_t LaunchForResult(const Queue& queue, const Product& product) {
  const ProductShape& shape = product.shape;
  RoutedMaps maps = {};
  for (const cudaError_t error :
       {MakeTensorMap({product.x, shape.x_columns, shape.rows, kRoutedRowStep}, maps.x),
        Weights<kFormat>::MakeMap(product, maps.weight)}) {
    if (error != cudaSuccess) return error;
  }
  const int tiles = product.expert_tiles.most * CeilDiv(shape.outputs, kCluster * kOutputs);
  const dim3 grid(std::min(tiles, queue.multiprocessors / kCluster) * kCluster);
  constexpr int kSharedBytes =
      kStages * kStageBytes<kFormat> + StagingBytesFor(kRoutedRows, /*groups=*/2) + kTileAlignment;
  return Launch<RoutedProduct<kFormat, kResult>>(queue, {grid, kThreads, kSharedBytes, kCluster},
                                                 maps, product);
}

}  // namespace

cudaError_t LaunchTallRoutedProduct(const Queue& queue, const Product& product) {
  return WithFormat(product.shape.format, [&]<WeightFormat kFormat>() {
    return product.shape.result == ProductResult::kGated
               ? LaunchForResult<kFormat, ProductResult::kGated>(queue, product)
               : LaunchForResult<kFormat, ProductResult::kParts>(queue, product);
  });
}

}  // namespace reprise::cuda
