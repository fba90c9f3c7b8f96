// Writing a head's result, whole or as one span's partial, and merging partials.
#pragma once

#include "kernels/cuda/ops/attention/softmax.cuh"

namespace reprise::cuda {

// Writes this thread's share of one of its two rows: dimensions from `first_dim` of `head`.
template <int kCount>
__device__ void StoreNormalized(const float (&values)[kCount], int half, Softmax total,
                                int first_dim, Bf16* head) {
  head += first_dim + 2 * (LaneIndex() % 4);
#pragma unroll
  for (int i = 0; i < kCount / 2; i += 2) {
    *reinterpret_cast<Bf16Pair*>(head + ColumnOf(i)) =
        Normalized(values[InHalf(half, i)], values[InHalf(half, i + 1)], total);
  }
}

template <int kHeadDim, int kCount>
__device__ void StorePartial(const float (&values)[kCount], int half, Softmax softmax,
                             int first_dim, float* partial) {
  const int dim = first_dim + 2 * (LaneIndex() % 4);
#pragma unroll
  for (int i = 0; i < kCount / 2; i += 2) {
    *reinterpret_cast<float2*>(partial + dim + ColumnOf(i)) = {values[InHalf(half, i)],
                                                               values[InHalf(half, i + 1)]};
  }
  if (dim == 0) *reinterpret_cast<float2*>(partial + kHeadDim) = {softmax.peak, softmax.sum};
}

// For a span that another task will finish, where `span` has this thread's share of the sum.
template <int kHeadDim, int kCount>
__device__ void StoreOpenSpan(const float (&values)[kCount], int half, Softmax span, int first_dim,
                              float* partial) {
  StorePartial<kHeadDim>(values, half, span, first_dim, partial);
  partial[kHeadDim + kOpenSums + LaneIndex() % 4] = span.sum;
}

template <int kHeadDim, int kCount>
__device__ void LoadOpenSpan(const float* partial, int half, int first_dim, Softmax& span,
                             float (&values)[kCount]) {
  span = {partial[kHeadDim], partial[kHeadDim + kOpenSums + LaneIndex() % 4]};
  if (first_dim >= kHeadDim) return;
  const int dim = first_dim + 2 * (LaneIndex() % 4);
#pragma unroll
  for (int i = 0; i < kCount / 2; i += 2) {
    const float2 pair = *reinterpret_cast<const float2*>(partial + dim + ColumnOf(i));
    values[InHalf(half, i)] = pair.x, values[InHalf(half, i + 1)] = pair.y;
  }
}

// Dimensions `dim` and `dim + 1` of a head whose `spans` partials lie `stride` floats apart.
__device__ inline Bf16Pair MergePartials(const float* partials, int stride, int spans, int head_dim,
                                         int dim, float sink = -INFINITY) {
  constexpr int kAtOnce = 8;  // Loaded together, since the merge itself is a serial chain.
  Softmax total;
  float2 merged = {};
  for (int first = 0; first < spans; first += kAtOnce) {
    float2 values[kAtOnce];
    float2 softmax[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const float* partial = partials + min(first + i, spans - 1) * stride;
      values[i] = *reinterpret_cast<const float2*>(partial + dim);
      softmax[i] = *reinterpret_cast<const float2*>(partial + head_dim);
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i >= spans) continue;
      const SpanBlend blend = MergeSpan(total, {softmax[i].x, softmax[i].y});
      merged = {blend(merged.x, values[i].x), blend(merged.y, values[i].y)};
    }
  }
  return Normalized(merged.x, merged.y, WithSink(total, sink));
}

}  // namespace reprise::cuda
