// Bias, head norm, rotary embedding and the write to the cache, in one pass. A thread takes eight
// elements of a head's first half and the eight that they turn with.
#include <bit>

#include "kernels/cuda/device/math.cuh"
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

template <int kHeadDim>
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
  if (!exists) return;

  if (value_head < 0) {
    if (const RmsNorm norm = key_head < 0 ? transform.query_norm : transform.key_norm; norm.gain) {
      const float scale = InverseRms(squares, kHeadDim, norm.epsilon);
      share.Apply(norm.gain + dim,
                  [&](float& x, float gain) { x = x * scale * Gain(gain, norm.adds_one); });
    }
#pragma unroll
    for (int i = 0; i < kVectorElements; ++i) {
      const float2 turned =
          Turned({share.value[0][i], share.value[1][i]}, angle[0][i], angle[1][i]);
      share.value[0][i] = turned.x;
      share.value[1][i] = turned.y;
    }
  }
  if (key_head >= 0) {
    const bool is_key = value_head < 0;
    target = rotation.cache + kv.BlockOffset(page, is_key ? key_head : value_head) +
             KvElementIndex(kv, is_key ? KvPart::kKey : KvPart::kValue,
                            row.position & (kv.page_tokens - 1), dim);
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const Bf16Vector vector = RoundToVector([&](int i) { return share.value[half][i]; });
    StoreVector(key_head >= 0 ? Finite(vector) : vector, target + half * Share::kHalf);
  }
}

}  // namespace

cudaError_t LaunchRotateAndStore(const Queue& queue, const Rotation& rotation) {
  const int head_dim = rotation.kv.attention.head_dim;
  return WithHeadDim(head_dim, [&]<int kHeadDim>() {
    const int lanes = rotation.qkv.columns / head_dim * HeadShare<kHeadDim>::kLanes;
    const dim3 grid(rotation.qkv.rows, CeilDiv(lanes, kThreads));
    return Launch<RotateAndStore<kHeadDim>>(queue, {grid, kThreads}, rotation);
  });
}

}  // namespace reprise::cuda
