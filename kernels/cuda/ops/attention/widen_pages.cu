// Widens the pages of one wave (widening.h). A block takes one head of one page at a time.
#include "kernels/cuda/device/fp8_cache.cuh"
#include "kernels/cuda/ops/attention/attention.h"

namespace reprise::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kBlocksPerMultiprocessor = 4;
constexpr int kAtOnce = 4;  // Vectors that a thread loads before it stores any.

template <int kHeadDim>
__device__ void WidenBlock(const Bf16* block, int page_tokens, Bf16* widened) {
  const RowGroups groups = {kHeadDim, kHeadDim};
  const int vectors = 2 * page_tokens * kHeadDim / sizeof(uint4);
  for (int first = threadIdx.x; first < vectors; first += kAtOnce * kThreads) {
    uint4 codes[kAtOnce];
    uint32_t exponents[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int vector = min(first + i * kThreads, vectors - 1);
      const int row = vector / (kHeadDim / int{sizeof(uint4)});  // Keys, and then values.
      codes[i] = __ldcs(reinterpret_cast<const uint4*>(block) + vector);
      exponents[i] = reinterpret_cast<const uint8_t*>(
          block)[groups.ExponentAt(page_tokens, row & (page_tokens - 1), row >= page_tokens)];
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i * kThreads >= vectors) continue;
      uint4* out = reinterpret_cast<uint4*>(widened) + 2 * (first + i * kThreads);
      out[0] = WidenCodes(codes[i], kEvenCodes, SameFactors(exponents[i]));
      out[1] = WidenCodes(codes[i], kOddCodes, SameFactors(exponents[i]));
    }
  }
}

template <int kHeadDim>
__global__ void __launch_bounds__(kThreads)
    WidenPages(const Attention attention, int wave_index, const KvLayout to, Bf16* widened) {
  AllowNextKernel();
  const KvLayout& from = attention.kv;
  const int kv_heads = from.attention.kv_heads;
  const WideningWave wave = attention.Wave(wave_index);
  const int32_t* sources = attention.tasks().widened_sources.data + wave.first_source;
  AwaitEarlierKernels();
  for (int job = blockIdx.x; job < wave.pages * kv_heads; job += gridDim.x) {
    const int page = attention.PageTables()[sources[job / kv_heads]];
    WidenBlock<kHeadDim>(attention.cache + from.BlockOffset(page, job % kv_heads), from.page_tokens,
                         widened + to.BlockOffset(job / kv_heads, job % kv_heads));
  }
}

}  // namespace

cudaError_t LaunchWidening(const Queue& queue, const Attention& attention, int wave,
                           const KvLayout& layout, Bf16* widened) {
  return WithHeadDim(layout.attention.head_dim, [&]<int kHeadDim>() {
    const dim3 grid(kBlocksPerMultiprocessor * queue.multiprocessors);
    return Launch<WidenPages<kHeadDim>>(queue, {grid, kThreads}, attention, wave, layout, widened);
  });
}

}  // namespace reprise::cuda
