// How the wide products store a warp's 16 rows by 256 outputs: through a staging area of its own,
// from which the copy engine takes them while the warp goes on.
#pragma once

#include "kernels/cuda/device/wgmma.cuh"
#include "kernels/cuda/ops/dense/product.h"

namespace reprise::cuda {

inline constexpr int kSums = kWideOutputs / 2;  // In one thread.

constexpr int ResultColumns(ProductResult result) {
  return result == ProductResult::kGated ? kWideOutputs / 2 : kWideOutputs;
}
constexpr int StagingBytes(ProductResult result) {
  return kWarpRows * ResultColumns(result) * sizeof(Bf16);
}

struct alignas(16) StoredFragments : Fragments {};

// Eight running fp32 sums of rounded slices, as two halves that can be kept in different places.
struct SplitSums {
  StoredFragments upper;
  StoredFragments lower;

  // After the last part, `upper` has the rounded sums.
  __device__ void Add(const Fragments& part, bool last) {
    const auto lows = [](uint32_t a, uint32_t b) { return __byte_perm(a, b, 0x5410); };
    const auto highs = [](uint32_t a, uint32_t b) { return __byte_perm(a, b, 0x7632); };
#pragma unroll
    for (int m = 0; m < 4; ++m) {
      const float a =
          __uint_as_float(lows(lower.matrix[m], upper.matrix[m])) + LowOf(part.matrix[m]);
      const float b =
          __uint_as_float(highs(lower.matrix[m], upper.matrix[m])) + HighOf(part.matrix[m]);
      upper.matrix[m] = last ? RoundToPair(a, b) : highs(__float_as_uint(a), __float_as_uint(b));
      lower.matrix[m] = lows(__float_as_uint(a), __float_as_uint(b));
    }
  }
};

inline cudaError_t MakeResultMap(const Product& product, CUtensorMap& map) {
  const ProductShape& shape = product.shape;
  return MakeTensorMap(
      {product.out, shape.result_columns(), shape.rows, kWarpRows, shape.result_parts()}, map);
}

__device__ inline BoxTile StagedBox(SharedAddress staging, int box) {
  return {staging + box * kWarpRows * BoxTile::kRowBytes};
}

__device__ inline void AwaitStagingFree() {
  if (LaneIndex() == 0) AwaitStoreSources();
  __syncwarp();
}

// Puts a warp's 16 rows in its staging area. `fragments(i)` gives their columns 16i to 16i + 15.
template <int kColumns, typename MakeFragments>
__device__ void StageRows(const MakeFragments& fragments, SharedAddress staging) {
  constexpr int kStepsInBox = kBoxColumns / 16;
  AwaitStagingFree();
#pragma unroll
  for (int box = 0; box < kColumns / kBoxColumns; ++box) {
    const BoxTile tile = StagedBox(staging, box);
#pragma unroll
    for (int step = 0; step < kStepsInBox; ++step) {
      StoreMatrices(fragments(box * kStepsInBox + step),
                    tile.At(LaneIndex() % 16, 2 * step + LaneIndex() / 16));
    }
  }
}

template <Activation kActivation>
__device__ void StageGated(const float (&sums)[kSums], SharedAddress staging) {
  const auto gated = [&](int i) {
    const Fragments a = RoundToFragments(sums + 16 * i);
    const Fragments b = RoundToFragments(sums + 16 * i + 8);
    return Fragments{{Gated(a.matrix[0], a.matrix[2], kActivation),
                      Gated(a.matrix[1], a.matrix[3], kActivation),
                      Gated(b.matrix[0], b.matrix[2], kActivation),
                      Gated(b.matrix[1], b.matrix[3], kActivation)}};
  };
  StageRows<kWideOutputs / 2>(gated, staging);
}

template <ProductResult kResult>
__device__ void StageSums(const float (&sums)[kSums], Activation activation,
                          SharedAddress staging) {
  if constexpr (kResult != ProductResult::kGated) {
    StageRows<kWideOutputs>([&](int i) { return RoundToFragments(sums + 8 * i); }, staging);
  } else if (activation == Activation::kSilu) {
    StageGated<Activation::kSilu>(sums, staging);
  } else if (activation == Activation::kGeluTanh) {
    StageGated<Activation::kGeluTanh>(sums, staging);
  } else {
    StageGated<Activation::kClampedSwish>(sums, staging);
  }
}

// Starts the staged rows on their way to `out`. `corner` counts in the product's outputs.
template <ProductResult kResult>
__device__ void StoreStaged(const Product& product, SharedAddress staging, const CUtensorMap& out,
                            BoxCorner corner) {
  PublishToCopyEngine();
  __syncwarp();
  if (LaneIndex() != 0) return;
  if (kResult == ProductResult::kGated) corner.column /= 2;
  for (int box = 0; box < ResultColumns(kResult) / kBoxColumns; ++box) {
    // One tile has each element, so there is no order in which adding could vary.
    if (kResult == ProductResult::kSum && product.adds_to_out) {
      AddBox(StagedBox(staging, box).base, out, corner);
    } else {
      StoreBox(StagedBox(staging, box).base, out, corner);
    }
    corner.column += kBoxColumns;
  }
}

}  // namespace reprise::cuda
