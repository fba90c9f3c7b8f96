// Paged causal attention. The three kernels share one softmax (softmax.cuh) on one grid of keys
// (spans.h), so which of them computes a row is only a matter of speed.
//
// A block of the cache holds a page's keys and then its values, each [page_tokens][head_dim].
#pragma once

#include <array>

#include "kernels/cuda/ops/attention/spans.h"
#include "kernels/cuda/runtime/queue.h"
#include "kernels/cuda/runtime/step_view.h"

namespace reprise::cuda {

// The most query rows in a task of each kind.
inline constexpr int kDecodeRows = 16;
inline constexpr int kPrefillRows = 128;

inline constexpr int kDecodeBlocksPerMultiprocessor = 2;

inline constexpr std::array kHeadDims = {64, 96, 128, 256};

// Calls `launch<head_dim>()`, for one of kHeadDims.
template <size_t kIndex = 0, typename Launcher>
cudaError_t WithHeadDim(int head_dim, const Launcher& launch) {
  if (head_dim == kHeadDims[kIndex]) return launch.template operator()<kHeadDims[kIndex]>();
  if constexpr (kIndex + 1 < kHeadDims.size()) return WithHeadDim<kIndex + 1>(head_dim, launch);
  return cudaErrorNotSupported;
}

// Whether Hopper's prefill keeps a block's merged spans in Attention::merged, for want of room in
// shared memory.
constexpr bool MergesInDeviceMemory(int head_dim) { return head_dim > 128; }

constexpr int KvElementIndex(const KvLayout& kv, KvPart part, int slot, int dim) {
  return ((part == KvPart::kValue ? kv.page_tokens : 0) + slot) * kv.attention.head_dim + dim;
}

struct Attention {
  const StepView* step = nullptr;
  int shape = 0;  // Its index in StepView::attention.
  KvLayout kv;
  float log2_scale = 0;  // log2(e) / sqrt(head_dim)
  int rows = 0;          // Of `qkv` and `out`.
  const Bf16* qkv = nullptr;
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
