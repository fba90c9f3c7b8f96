// Bias, head norm, rotary embedding and the write to the cache, in one pass. A thread takes eight
// elements of a head's first half and the eight that they turn with.
#include <bit>

#include "kernels/cuda/device/fp8_cache.cuh"
#include "kernels/cuda/ops/attention/attention.h"
#include "kernels/cuda/ops/dense/rowwise.h"

namespace reprise::cuda {
namespace {

constexpr int kThreads = 128;

__device__ Bf16Vector Finite(Bf16Vector vector) {
#pragma unroll
  for (Bf16Pair& pair : vector.pairs) pair = FinitePair(pair);
  return vector;
}

template <int kHeadDim>
struct HeadShare {
  static constexpr int kHalf = kHeadDim / 2;
  static constexpr int kLanes =
      std::bit_ceil<unsigned>(kHalf / kVectorElements);  // Some may be idle.

  float value[2][kVectorElements];

  // Calls `combine(own element, the same element of the bf16 head at source)`.
  template <typename Combine>
  __device__ void Apply(const Bf16* source, const Combine& combine) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Bf16Vector vector = LoadVector(source + half * kHalf);
#pragma unroll
      for (int i = 0; i < kVectorElements; ++i) combine(value[half][i], vector[i]);
    }
  }

  // For all lanes of the warp.
  __device__ float SumOfSquares() const {
    float squares = 0;
#pragma unroll
    for (int i = 0; i < 2 * kVectorElements; ++i) {
      const float x = value[i / kVectorElements][i % kVectorElements];
      squares = fmaf(x, x, squares);
    }
    return ReduceLanes<kLanes>(squares, Plus{});
  }
};

// A thread's sixteen codes of a head, in the order of the cache. It takes its neighbour's elements
// of one half, in exchange for its own of the other. For all lanes of the warp.
template <int kLanes>
struct NarrowedShare {
  __device__ explicit NarrowedShare(const Bf16Vector (&halves)[2]) {
    uint32_t top = 0;
#pragma unroll
    for (int i = 0; i < kVectorElements; ++i) top = max(top, TopOf(halves[i / 4].pairs[i % 4]));
    exponent = Fp8Exponent::For({static_cast<uint16_t>(ReduceLanes<kLanes>(top, Greater{}))});
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Bf16Pair own = halves[0].pairs[i];
      const Bf16Pair other = halves[1].pairs[i];
      const Bf16Pair got = __shfl_xor_sync(kAllLanes, half() == 0 ? other : own, 1);
      codes.pairs[i] = __byte_perm(NarrowPair(half() == 0 ? own : got, exponent),
                                   NarrowPair(half() == 0 ? got : other, exponent), 0x5140);
    }
  }

  __device__ static int half() { return threadIdx.x % 2; }

  Fp8Exponent exponent;
  Bf16Vector codes;
};

template <int kHeadDim, KvFormat kFormat>
__global__ void __launch_bounds__(kThreads) RotateAndStore(const Rotation rotation) {
  using Share = HeadShare<kHeadDim>;
  AllowNextKernel();
  const KvLayout& kv = rotation.kv;
  const HeadTransform& transform = rotation.transform;
  if (blockIdx.x >= rotation.step->rows.size) {
    if (blockIdx.x == 0) AwaitEarlierKernels();
    return;
  }
  const RowView row = rotation.step->rows.data[blockIdx.x];
  const int entry = rotation.table * rotation.step->table_stride + row.first_page +
                    (row.position >> (__ffs(kv.page_tokens) - 1));
  const int page = rotation.table == 0 ? row.page : rotation.step->pages.data[entry];
  const int head = (blockIdx.y * kThreads + threadIdx.x) / Share::kLanes;
  const int own_dim = threadIdx.x % Share::kLanes * kVectorElements;
  const int dim = own_dim < Share::kHalf ? own_dim : 0;
  const int key_head = head - kv.attention.heads;
  const int value_head = key_head - kv.attention.kv_heads;
  const bool exists = value_head < kv.attention.kv_heads && dim == own_dim;

  alignas(16) float angle[2][kVectorElements];  // Cosines, then sines.
#pragma unroll
  for (int i = 0; i < 2 * kVectorElements; i += 4) {
    const int half = i / kVectorElements;
    *reinterpret_cast<float4*>(&angle[half][i % kVectorElements]) =
        *reinterpret_cast<const float4*>(transform.rotary_table + int64_t{row.position} * kHeadDim +
                                         half * Share::kHalf + dim + i % kVectorElements);
  }
  AwaitEarlierKernels();

  const int column = head * kHeadDim + dim;
  Bf16* target = rotation.qkv.data + int64_t{blockIdx.x} * rotation.qkv.columns + column;
  Share share = {};
  if (exists) {
    share.Apply(target, [](float& x, float loaded) { x = loaded; });
    if (transform.bias != nullptr) {
      share.Apply(transform.bias + column, [](float& x, float bias) { x += bias; });
    }
  }
  const float squares = share.SumOfSquares();

  const bool is_value = value_head >= 0;
  const RmsNorm norm =
      is_value ? transform.value_norm : (key_head < 0 ? transform.query_norm : transform.key_norm);
  if (exists && norm.gain != nullptr) {
    const float scale = InverseRms(squares, kHeadDim, norm.epsilon);
    share.Apply(norm.gain + dim,
                [&](float& x, float gain) { x = x * scale * Gain(gain, norm.adds_one); });
  }
#pragma unroll
  for (int i = 0; i < kVectorElements && !is_value; ++i) {
    const float2 turned = Turned({share.value[0][i], share.value[1][i]}, angle[0][i], angle[1][i]);
    share.value[0][i] = turned.x;
    share.value[1][i] = turned.y;
  }
  Bf16Vector halves[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    halves[half] = RoundToVector([&](int i) { return share.value[half][i]; });
    if (key_head >= 0) halves[half] = Finite(halves[half]);
  }

  Bf16* block = rotation.cache + kv.BlockOffset(page, is_value ? value_head : key_head);
  const int slot = row.position & (kv.page_tokens - 1);
  if (kFormat == KvFormat::kFp8 && __any_sync(kAllLanes, key_head >= 0)) {
    const NarrowedShare<Share::kLanes> narrowed(halves);
    if (exists && key_head >= 0) {
      const RowGroups groups = {kHeadDim, kHeadDim};
      auto* bytes = reinterpret_cast<uint8_t*>(block);
      const int first_code = narrowed.half() * Share::kHalf + dim / 16 * 16;
      StoreVector(narrowed.codes,
                  block + (groups.CodesAt(kv.page_tokens, slot, is_value) + first_code) / 2);
      if (dim == 0)
        bytes[groups.ExponentAt(kv.page_tokens, slot, is_value)] = narrowed.exponent.bits;
      return;
    }
  }
  if (!exists) return;
  if (key_head >= 0) {
    target = block + KvElementIndex(kv, is_value ? KvPart::kValue : KvPart::kKey, slot, dim);
  }
  StoreVector(halves[0], target);
  StoreVector(halves[1], target + Share::kHalf);
}

}  // namespace

cudaError_t LaunchRotateAndStore(const Queue& queue, const Rotation& rotation) {
  return WithHeads(rotation.kv.attention, [&]<int kHeadDim, KvFormat kFormat>() {
    const int lanes = rotation.qkv.columns / kHeadDim * HeadShare<kHeadDim>::kLanes;
    const dim3 grid(rotation.qkv.rows, CeilDiv(lanes, kThreads));
    return Launch<RotateAndStore<kHeadDim, kFormat>>(queue, {grid, kThreads}, rotation);
  });
}

}  // namespace reprise::cuda
