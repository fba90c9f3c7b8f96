// Merges the spans of rows that were spread over several blocks. A thread takes two dimensions.
#include "kernels/cuda/ops/attention/attention.h"
#include "kernels/cuda/ops/attention/results.cuh"

namespace reprise::cuda {
namespace {

constexpr int kThreads = 256;

__global__ void __launch_bounds__(kThreads) MergeSpans(const Attention attention) {
  AllowNextKernel();
  const AttentionShape& shape = attention.kv.attention;
  const DeviceSpan<SpanMerge> merges = attention.tasks().merges;
  const int column = 2 * (blockIdx.y * kThreads + threadIdx.x);
  const int head = column / shape.head_dim;
  const bool has_work = blockIdx.x < merges.size && head < shape.heads;
  const SpanMerge merge = has_work ? merges.data[blockIdx.x] : SpanMerge{};
  const float sink = has_work ? SinkOf(attention.sinks, head) : 0;
  if (has_work || blockIdx.x == 0) AwaitEarlierKernels();
  if (!has_work) return;

  const int floats = PartialFloats(shape.head_dim);
  const float* first =
      attention.partials + (int64_t{merge.first_slot} * shape.heads + head) * floats;
  Bf16* out = attention.out + int64_t{merge.row} * shape.heads * shape.head_dim + column;
  *reinterpret_cast<Bf16Pair*>(out) = MergePartials(first, shape.heads * floats, merge.spans,
                                                    shape.head_dim, column % shape.head_dim, sink);
}

}  // namespace

cudaError_t LaunchSpanMerge(const Queue& queue, const Attention& attention) {
  const AttentionShape& shape = attention.kv.attention;
  const dim3 grid(attention.rows, CeilDiv(shape.heads * shape.head_dim, 2 * kThreads));
  return Launch<MergeSpans>(queue, {grid, kThreads}, attention);
}

}  // namespace reprise::cuda
