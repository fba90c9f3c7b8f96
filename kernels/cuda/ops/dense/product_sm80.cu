// The definition of a product, which runs on every GPU. A block takes 64 outputs of one slice for
// a tile of rows, through a ring of asynchronous copies.
#include "kernels/cuda/ops/dense/transposed_result.cuh"
#include "kernels/cuda/ops/dense/weight_reader.cuh"

namespace reprise::cuda {
namespace {

// The fewer blocks share a multiprocessor, the more copies each must keep in flight.
constexpr int kShallow = 4;
constexpr int kMedium = 8;
constexpr int kDeep = 16;

template <WeightFormat kFormat, int kRows>
constexpr int kBlockBytes = WeightReader<kFormat>::kBlockBytes + kRows * BlockTile::kRowBytes;
// A warp alone on its scheduler needs two small blocks at once to hide the latency of widening.
template <WeightFormat kFormat, int kRows>
constexpr int kStageBlocks = kFormat != WeightFormat::kBf16 && kRows <= 16 ? 2 : 1;
template <WeightFormat kFormat, int kRows>
constexpr int kStageBytes = kStageBlocks<kFormat, kRows> * kBlockBytes<kFormat, kRows>;

// Waits for the oldest stage of those in flight. The instruction takes only a constant.
__device__ void AwaitOldestStage(int stages) {
  if (stages == kShallow) {
    AwaitCopyGroups<kShallow - 2>();
  } else if (stages == kMedium) {
    AwaitCopyGroups<kMedium - 2>();
  } else {
    AwaitCopyGroups<kDeep - 2>();
  }
}

template <WeightFormat kFormat, int kRows>
__device__ void MultiplyTile(const Product& product, const TilePlace& place, SharedAddress memory,
                             int stages, bool last) {
  using Reader = WeightReader<kFormat>;
  constexpr int kBlocks = kStageBlocks<kFormat, kRows>;
  const ProductShape& shape = product.shape;
  const Reader reader(product, place.rows.expert, place.first_output);
  const Bf16* x = product.x + int64_t{place.rows.first_row} * shape.x_columns +
                  shape.FirstXColumn(place.first_output);
  const int warp = WarpIndex();
  const auto memory_of = [&](int block) {
    return memory + (block & (kBlocks * stages - 1)) * kBlockBytes<kFormat, kRows>;
  };
  const auto copy_weights = [&](int block) {
    reader.StartCopy(place.first_column + block * kProductBlock, memory_of(block));
  };
  const auto copy_x = [&](int block) {
    const int column = place.first_column + block * kProductBlock;
    CopyBlock<kRows>(x + column, shape.x_columns, place.rows.rows, shape.inputs - column,
                     {memory_of(block) + Reader::kBlockBytes});
  };
  // Calls `visit` for each block of the stage that starts with `first`. A full stage has no branch
  // between its blocks, so their instructions interleave.
  const auto for_stage = [&](int first, const auto& visit) {
    if (first + kBlocks <= place.blocks) {
#pragma unroll
      for (int i = 0; i < kBlocks; ++i) visit(first + i);
    } else if (kBlocks == 2 && first < place.blocks) {
      visit(first);
    }
  };

  __syncthreads();  // The last tile has been read.
  const int ahead = (stages - 1) * kBlocks;
  for (int first = 0; first < ahead; first += kBlocks) for_stage(first, copy_weights);
  AwaitEarlierKernels();
  for (int first = 0; first < ahead; first += kBlocks) {
    for_stage(first, copy_x);
    EndCopyGroup();
  }

  float sums[kRows / 2] = {};
  for (int first = 0; first < place.blocks; first += kBlocks) {
    AwaitOldestStage(stages);
    __syncthreads();
    for_stage(first + ahead, [&](int block) { copy_weights(block), copy_x(block); });
    EndCopyGroup();
    if (last && first + ahead >= place.blocks) AllowNextKernel();
    for_stage(first, [&](int block) {
      const BlockTile rows{memory_of(block) + Reader::kBlockBytes};
      reader.Read(memory_of(block), warp, [&](int step, const Fragments& weights) {
#pragma unroll
        for (int row = 0; row < kRows; row += 16) {
          MultiplyAdd(weights, LoadRightRows(rows, row, step), sums + row / 2);
        }
      });
    });
  }
  StoreTransposedResult(sums, product, place, warp);
}

// Its registers let this many blocks share a multiprocessor.
constexpr int MostBlocks(int tile_rows) { return tile_rows <= 32 ? 4 : 3; }

template <WeightFormat kFormat, int kRows>
__global__ void __launch_bounds__(kReaderThreads, MostBlocks(kRows))
    Sm80Product(const __grid_constant__ Product product, int stages) {
  extern __shared__ uint4 dynamic_shared[];
  if (!product.may_load_early()) AwaitEarlierKernels();
  const ProductTiles<kRows, kWeightTile> tiles(product);
  for (int tile = blockIdx.x; tile < tiles.count(); tile += gridDim.x) {
    MultiplyTile<kFormat, kRows>(product, tiles.At(tile), AddressOf(dynamic_shared), stages,
                                 /*last=*/tile + gridDim.x >= tiles.count());
  }
}

template <WeightFormat kFormat, int kRows>
cudaError_t LaunchTiled(const Queue& queue, const Product& product) {
  constexpr int kBytes = kStageBytes<kFormat, kRows>;
  const auto fitting = [&](int stages) { return queue.BlocksThatFit(stages * kBytes); };
  const int resident = std::min(MostBlocks(kRows), fitting(kShallow)) * queue.multiprocessors;
  const int blocks = ProductTiles<kRows, kWeightTile>::Blocks(product, resident);
  int stages = kDeep;
  while (fitting(stages) * queue.multiprocessors < blocks) stages /= 2;
  const SharedBytes shared = SharedBytes(kShallow * kBytes).RaisedTo(stages * kBytes);
  return Launch<Sm80Product<kFormat, kRows>>(queue, {dim3(blocks), kReaderThreads, shared}, product,
                                             stages);
}

template <WeightFormat kFormat>
cudaError_t LaunchForFormat(const Queue& queue, const Product& product) {
  const int rows = product.TileRows(128);
  if (rows <= 16) return LaunchTiled<kFormat, 16>(queue, product);
  if (rows <= 32) return LaunchTiled<kFormat, 32>(queue, product);
  if (rows <= 64) return LaunchTiled<kFormat, 64>(queue, product);
  return LaunchTiled<kFormat, 128>(queue, product);
}

// A block takes one block of one tile.
template <WeightFormat kFormat>
__global__ void __launch_bounds__(kReaderThreads)
    Widen(const __grid_constant__ Product product, Bf16* out) {
  __shared__ alignas(128) std::byte block[WeightReader<kFormat>::kBlockBytes];
  __shared__ alignas(128) Bf16Pair widened[kWeightTile][kProductBlock / 2 + 4];
  const ProductShape& shape = product.shape;
  const int column = blockIdx.x * kProductBlock;
  const int first_output = blockIdx.y * kWeightTile;
  const WeightReader<kFormat> reader(product, 0, first_output);
  reader.StartCopy(column, AddressOf(block));
  EndCopyGroup();
  AwaitCopyGroups<0>();
  __syncthreads();
  const int warp = WarpIndex();
  reader.Read(AddressOf(block), warp, [&](int step, const Fragments& weights) {
#pragma unroll
    for (int m = 0; m < 4; ++m) {
      widened[16 * warp + m % 2 * 8 + LaneIndex() / 4][8 * step + m / 2 * 4 + LaneIndex() % 4] =
          weights.matrix[m];
    }
  });
  __syncthreads();
  AwaitEarlierKernels();
  for (int i = threadIdx.x; i < kWeightTile * BlockTile::kVectors; i += kReaderThreads) {
    const int row = i / BlockTile::kVectors;
    const int offset = i % BlockTile::kVectors * kVectorElements;
    if (first_output + row >= shape.outputs || column + offset >= shape.inputs) continue;
    StoreVector(LoadVector(reinterpret_cast<const Bf16*>(widened[row]) + offset),
                out + int64_t{first_output + row} * shape.inputs + column + offset);
  }
}

}  // namespace

cudaError_t LaunchSm80Product(const Queue& queue, const Product& product) {
  return WithFormat(product.shape.format, [&]<WeightFormat kFormat>() {
    return LaunchForFormat<kFormat>(queue, product);
  });
}

cudaError_t LaunchWiden(const Queue& queue, const Product& product, Bf16* out) {
  const WeightLayout layout = WeightLayout::Of(product.shape);
  const LaunchShape shape = {dim3(layout.blocks(), layout.expert_tiles()), kReaderThreads};
  return WithFormat(layout.format, [&]<WeightFormat kFormat>() {
    return Launch<Widen<kFormat>>(queue, shape, product, out);
  });
}

}  // namespace reprise::cuda
