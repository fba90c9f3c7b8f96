// A weight of any format as the left operand of Hopper's products, through a ring of stages.
//
// A stage starts with `kBlocks` blocks of inputs for each of `kGroups` warpgroups' 64 outputs. The
// same blocks of x follow, `kBytes` in. One thread calls Load for each stage of a tile, having
// claimed CopiedBytes and x's bytes, and each warpgroup calls Multiply for the whole tile.
#pragma once

#include "kernels/cuda/ops/dense/ring_product.cuh"
#include "kernels/cuda/ops/dense/tiles.cuh"
#include "kernels/cuda/ops/dense/weight_reader.cuh"

namespace reprise::cuda {

// One copy brings a stage of a bf16 matrix. Where that is several blocks, they are the map's
// planes, and the matrix must be whole stages wide.
template <int kBlocks>
struct StageBoxes {
  static BoxedTensor Of(const void* matrix, int64_t rows, int columns, int box_rows) {
    if (kBlocks == 1) return {matrix, columns, rows, box_rows};
    return {matrix,  kBoxColumns, rows,   box_rows, columns / kBoxColumns,
            kBlocks, kBoxColumns, columns};
  }
  __device__ static BoxCorner Corner(int row, int first_column, int stage) {
    if (kBlocks == 1) return {first_column + stage * kBoxColumns, row};
    return {0, row, first_column / kBoxColumns + stage * kBlocks};
  }
};

// Quantised weights are widened in registers, half a stage at a time, while the tensor cores work
// on the other half.
template <WeightFormat kFormat, int kGroups, int kBlocks>
class WeightStage {
  using Reader = WeightReader<kFormat>;
  // A warpgroup has its codes, room for their scales, and for kNvfp4 its rows' tensor scales.
  static constexpr int kColumns = kBlocks * kProductBlock;
  static constexpr int kCodeBytes = kBlocks * Reader::kCodeBytes;
  static constexpr int kScaleBytes = WeightLayout{kFormat}.ScaleBytes(kColumns);
  static constexpr int kTensorScaleBytes =
      kFormat == WeightFormat::kNvfp4 ? kWeightTile * sizeof(float) : 0;
  static constexpr int kGroupBytes = kCodeBytes + kScaleBytes + kTensorScaleBytes;
  static_assert(kWeightTile == kGroupRows);

 public:
  static constexpr int kBytes = CeilDiv(kGroups * kGroupBytes, kTileAlignment) * kTileAlignment;

  __device__ static int CopiedBytes(const ProductShape& shape) {
    const int scale_bytes = WeightLayout::Of(shape, kFormat).ScaleBytes(kColumns);
    return kGroups * (kCodeBytes + scale_bytes + kTensorScaleBytes);
  }

  static cudaError_t MakeMap(const Product&, CUtensorMap&) { return cudaSuccess; }

  __device__ static void Load(const CUtensorMap&, const Product& product, const TilePlace& place,
                              int stage, const RingCursor& ring, uint64_t policy) {
    const WeightLayout layout = WeightLayout::Of(product.shape, kFormat);
    const auto* weight = static_cast<const std::byte*>(product.weight);
    const int block = place.first_column / kProductBlock + stage * kBlocks;
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      // A warpgroup past the last outputs repeats them, and stores nothing.
      const int64_t tile = int64_t{place.rows.expert} * layout.expert_tiles() +
                           min(place.first_output / kWeightTile + group, layout.expert_tiles() - 1);
      const int codes = group * kGroupBytes;
      LoadBytes(weight + layout.Codes(tile, block), kCodeBytes, ring, codes, policy);
      LoadBytes(weight + layout.Scales(tile, block), layout.ScaleBytes(kColumns), ring,
                codes + kCodeBytes, policy);
      if constexpr (kTensorScaleBytes > 0) {
        LoadBytes(weight + layout.TensorScale(tile * kWeightTile), kTensorScaleBytes, ring,
                  codes + kCodeBytes + kScaleBytes, CachePolicy(/*read_once=*/false));
      }
    }
  }

  // As MultiplyStages.
  template <int kClusterBlocks, int kCount>
  __device__ static void Multiply(const ProductShape& shape, RingCursor& ring, int stages, int warp,
                                  float (&sums)[kCount]) {
    const WeightLayout layout = WeightLayout::Of(shape, kFormat);
    constexpr int kHalfSteps = kBlocks * kBlockSteps / 2;
#pragma unroll
    for (float& sum : sums) sum = 0;
    Pin(sums);
    RingCursor previous = ring;
#pragma unroll 1
    for (int stage = 0; stage < stages; ++stage) {
      ring.AwaitFilled();
      const uint64_t right = Operand(ring.memory() + kBytes);
      Fragments left[2 * kHalfSteps];
      Widen(layout, ring.memory(), warp, [&](int step, const Fragments& weights) {
        Pin(left[step] = weights);
        if ((step + 1) % kHalfSteps != 0) return;
        BeginProducts();
#pragma unroll
        for (int i = step + 1 - kHalfSteps; i <= step; ++i) {
          GroupMultiplyAdd(left[i], AtColumn(right, 16 * i, 2 * kCount * BoxTile::kRowBytes), sums);
        }
        EndProducts();
        AwaitProducts<1>();
        if (step < kHalfSteps && stage > 0) previous.Release<kClusterBlocks>();
      });
      previous = ring;
      ring.Advance();
    }
    AwaitProducts<0>();
    Pin(sums);
    if (stages > 0) previous.Release<kClusterBlocks>();
  }

 private:
  // Calls `use(step, fragments)` for each of the stage's steps, in order.
  template <typename Use>
  __device__ static void Widen(const WeightLayout& layout, SharedAddress stage, int warp,
                               const Use& use) {
    const SharedAddress codes = stage + warp / kGroupWarps * kGroupBytes;
    const SharedAddress scales = codes + kCodeBytes;
    const auto factors =
        Reader::RowFactors(PointerTo<float>(scales + kScaleBytes), warp % kGroupWarps);
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      Reader::Widen(
          layout, codes + block * Reader::kCodeBytes,
          scales + layout.EntryOffset(block * kProductBlock), factors, warp % kGroupWarps,
          [&](int step, const Fragments& weights) { use(block * kBlockSteps + step, weights); });
    }
  }
};

template <int kGroups, int kBlocks>
class WeightStage<WeightFormat::kBf16, kGroups, kBlocks> {
  static constexpr int kOutputs = kGroups * kGroupRows;

 public:
  static constexpr int kBytes = kBlocks * kOutputs * BoxTile::kRowBytes;

  __device__ static int CopiedBytes(const ProductShape&) { return kBytes; }

  static cudaError_t MakeMap(const Product& product, CUtensorMap& map) {
    const ProductShape& shape = product.shape;
    return MakeTensorMap(
        StageBoxes<kBlocks>::Of(product.weight, int64_t{shape.experts} * shape.outputs,
                                shape.inputs, kOutputs),
        map);
  }

  __device__ static void Load(const CUtensorMap& map, const Product& product,
                              const TilePlace& place, int stage, const RingCursor& ring,
                              uint64_t policy) {
    const int row = place.rows.expert * product.shape.outputs + place.first_output;
    LoadBox(map, StageBoxes<kBlocks>::Corner(row, place.first_column, stage), ring, 0, policy);
  }

  template <int kClusterBlocks, int kCount>
  __device__ static void Multiply(const ProductShape&, RingCursor& ring, int stages, int warp,
                                  float (&sums)[kCount]) {
    MultiplyStages<kClusterBlocks, kBlocks, kOutputs>(
        ring, stages, warp / kGroupWarps * kGroupRows * BoxTile::kRowBytes, kBytes, sums);
  }
};

}  // namespace reprise::cuda
