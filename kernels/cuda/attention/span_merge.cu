// Merges the spans of rows that were spread over several blocks. A thread takes two dimensions.
#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/attention/softmax.cuh"

namespace reprise::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kSpansAtOnce = 8;  // Loaded together, since the merge itself is a serial chain.

__global__ void __launch_bounds__(kThreads) MergeSpans(const Attention attention) {
  AllowNextKernel();
  const AttentionShape& shape = attention.kv.attention;
  const DeviceSpan<SpanMerge> merges = attention.step->merges;
  const int column = 2 * (blockIdx.y * kThreads + threadIdx.x);
  const int head = column / shape.head_dim;
  const bool has_work = blockIdx.x < merges.size && head < shape.heads;
  const SpanMerge merge = has_work ? merges.data[blockIdx.x] : SpanMerge{};
  if (has_work || blockIdx.x == 0) AwaitEarlierKernels();
  if (!has_work) return;

  const int floats = PartialFloats(shape.head_dim);
  Softmax total;
  float2 merged = {};
  for (int first = 0; first < merge.spans; first += kSpansAtOnce) {
    float2 values[kSpansAtOnce];
    float2 softmax[kSpansAtOnce];
#pragma unroll
    for (int i = 0; i < kSpansAtOnce; ++i) {
      const int64_t slot = merge.first_slot + min(first + i, merge.spans - 1);
      const float* partial = attention.partials + (slot * shape.heads + head) * floats;
      values[i] = *reinterpret_cast<const float2*>(partial + column % shape.head_dim);
      softmax[i] = *reinterpret_cast<const float2*>(partial + shape.head_dim);
    }
#pragma unroll
    for (int i = 0; i < kSpansAtOnce; ++i) {
      if (first + i >= merge.spans) continue;
      const SpanBlend blend = MergeSpan(total, {softmax[i].x, softmax[i].y});
      merged = {blend(merged.x, values[i].x), blend(merged.y, values[i].y)};
    }
  }
  Bf16* out = attention.out + int64_t{merge.row} * shape.heads * shape.head_dim + column;
  *reinterpret_cast<Bf16Pair*>(out) = Normalized(merged.x, merged.y, total);
}

}  // namespace

cudaError_t LaunchSpanMerge(const Queue& queue, const Attention& attention) {
  const AttentionShape& shape = attention.kv.attention;
  const dim3 grid(attention.rows, CeilDiv(shape.heads * shape.head_dim, 2 * kThreads));
  return Launch<MergeSpans>(queue, {grid, kThreads}, attention);
}

}  // namespace reprise::cuda
