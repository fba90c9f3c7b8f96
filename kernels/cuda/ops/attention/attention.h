// Paged causal attention. The three kernels share one softmax (softmax.cuh) on one grid of keys
// (spans.h), so which of them computes a row is only a matter of speed.
//
// A block of the cache holds a page's keys and then its values, each [page_tokens][head_dim]. In
// FP8, each sixteen dimensions lie in the order 0, 8, 1, 9 and so on, in which loads of two-byte
// elements give the tensor cores their operands.
#pragma once

#include <array>
#include <bit>

#include "kernels/cuda/ops/attention/spans.h"
#include "kernels/cuda/runtime/queue.h"
#include "kernels/cuda/runtime/step_view.h"

namespace reprise::cuda {

// The most query rows in a task of each kind.
inline constexpr int kDecodeRows = 16;
inline constexpr int kPrefillRows = 128;

// FP8 takes half the shared memory, and more warps to widen it as fast as it arrives.
constexpr int DecodeBlocksPerMultiprocessor(int head_dim, KvFormat format) {
  return format == KvFormat::kFp8 && head_dim <= 128 ? 3 : 2;
}

inline constexpr std::array kHeadDims = {64, 96, 128, 256, 512};

// Calls `launch<head_dim>()`, for one of kHeadDims.
template <size_t kIndex = 0, typename Launcher>
cudaError_t WithHeadDim(int head_dim, const Launcher& launch) {
  if (head_dim == kHeadDims[kIndex]) return launch.template operator()<kHeadDims[kIndex]>();
  if constexpr (kIndex + 1 < kHeadDims.size()) return WithHeadDim<kIndex + 1>(head_dim, launch);
  return cudaErrorNotSupported;
}

// The same with `launch<head_dim, format>()`.
template <typename Launcher>
cudaError_t WithHeads(const AttentionShape& shape, const Launcher& launch) {
  return WithHeadDim(shape.head_dim, [&]<int kHeadDim>() {
    return shape.format == KvFormat::kFp8 ? launch.template operator()<kHeadDim, KvFormat::kFp8>()
                                          : launch.template operator()<kHeadDim, KvFormat::kBf16>();
  });
}

// The most that any kernel but Hopper's prefill needs: the sm_80 prefill holds a tile each of
// queries, keys and values.
constexpr int AttentionSharedBytes(int head_dim) {
  const int width = std::bit_ceil<unsigned>(head_dim);
  return (kPrefillRows + 2 * KeyTile(head_dim)) * width * int{sizeof(Bf16)};
}

// Whether Hopper's prefill keeps a block's merged spans in Attention::merged, for want of room in
// shared memory.
constexpr bool MergesInDeviceMemory(int head_dim, KvFormat format) {
  return head_dim > 128 || format == KvFormat::kFp8;
}

constexpr int KvElementIndex(const KvLayout& kv, KvPart part, int slot, int dim) {
  return ((part == KvPart::kValue ? kv.page_tokens : 0) + slot) * kv.attention.head_dim + dim;
}

struct Attention {
  const StepView* step = nullptr;
  int shape = 0;  // Its index in StepView::attention.
  KvLayout kv;
  // From one page to the next, so that kernels need not work it out for each.
  int page_elements = static_cast<int>(kv.page_elements());
  int page_rows = page_elements / kv.attention.head_dim;
  float log2_scale = 0;  // log2(e) / sqrt(head_dim)
  int rows = 0;          // Of `qkv` and `out`.
  const Bf16* qkv = nullptr;
  const Bf16* sinks = nullptr;
  const Bf16* cache = nullptr;
  int table = 0;
  Bf16* out = nullptr;
  float* partials = nullptr;  // [slots][heads][PartialFloats]
  float* merged = nullptr;    // [multiprocessors][kPrefillRows][head_dim]

  constexpr const AttentionTasks& tasks() const { return step->attention[shape]; }
};

cudaError_t LaunchDecodeAttention(const Queue& queue, const Attention& attention);
cudaError_t LaunchSm80PrefillAttention(const Queue& queue, const Attention& attention);
cudaError_t LaunchSm90PrefillAttention(const Queue& queue, const Attention& attention);
cudaError_t LaunchSpanMerge(const Queue& queue, const Attention& attention);

}  // namespace reprise::cuda
