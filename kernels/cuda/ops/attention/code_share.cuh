// How the prefill kernels read an FP8 cache: through registers, into the tile that bf16 would fill.
#pragma once

#include "kernels/cuda/device/fp8_cache.cuh"
#include "kernels/cuda/ops/attention/job.cuh"

namespace reprise::cuda {

// Some dimensions of a tile's keys or values.
struct TilePart {
  KvPart part;
  int first_key;
  int first_dim;
  int dims;
};

// One thread's codes of one row of a tile. Four neighbouring threads take a row.
template <int kHeadDim>
class CodeShare {
 public:
  static constexpr int kRowThreads = 4;

  __device__ void Load(const AttentionJob<kHeadDim>& job, const TilePart& tile, int row) {
    const auto [codes, exponent] = job.Fp8RowOf(tile.part, tile.first_key + row);
    exponent_ = __ldcg(exponent);
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      if (DimOf(i) >= tile.dims) continue;
      codes_[i] = __ldcg(reinterpret_cast<const uint4*>(codes + tile.first_dim + DimOf(i)));
    }
  }

  // `place(vector)` is where that bf16 vector of the row goes.
  template <typename Place>
  __device__ void Widen(int dims, const Place& place) const {
    const Bf16Pair f = SameFactors(exponent_);
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      if (DimOf(i) >= dims) continue;
      const auto [x, y, z, w] = codes_[i];
      const int vector = DimOf(i) / kVectorElements;
      *PointerTo<uint4>(place(vector)) = {WidenEven(x, f), WidenEven(y, f), WidenEven(z, f),
                                          WidenEven(w, f)};
      *PointerTo<uint4>(place(vector + 1)) = {WidenOdd(x, f), WidenOdd(y, f), WidenOdd(z, f),
                                              WidenOdd(w, f)};
    }
  }

 private:
  static constexpr int kVectors = CeilDiv(kHeadDim, 16 * kRowThreads);

  __device__ static int DimOf(int i) { return 16 * (i * kRowThreads + threadIdx.x % kRowThreads); }

  uint4 codes_[kVectors];
  uint32_t exponent_;
};

}  // namespace reprise::cuda
