// Paged causal attention. The three kernels share one softmax (softmax.cuh) on one grid of keys
// (spans.h), so which of them computes a row is only a matter of speed.
//
// A block of the cache holds a page's keys and then its values, each [page_tokens][head_dim].
#pragma once

#include "kernels/cuda/ops/attention/spans.h"
#include "kernels/cuda/runtime/queue.h"
#include "kernels/cuda/runtime/step_view.h"

namespace reprise::cuda {

// The most query rows in a task of each kind.
inline constexpr int kDecodeRows = 16;
inline constexpr int kPrefillRows = 128;

inline constexpr int kDecodeBlocksPerMultiprocessor = 2;

constexpr int KvElementIndex(const KvLayout& kv, KvPart part, int slot, int dim) {
  return ((part == KvPart::kValue ? kv.page_tokens : 0) + slot) * kv.attention.head_dim + dim;
}

struct Attention {
  const StepView* step = nullptr;
  KvLayout kv;
  float log2_scale = 0;  // log2(e) / sqrt(head_dim)
  int rows = 0;          // Of `qkv` and `out`.
  const Bf16* qkv = nullptr;
  const Bf16* cache = nullptr;
  Bf16* out = nullptr;
  float* partials = nullptr;  // [slots][heads][PartialFloats]
};

cudaError_t LaunchDecodeAttention(const Queue& queue, const Attention& attention);
cudaError_t LaunchSm80PrefillAttention(const Queue& queue, const Attention& attention);
cudaError_t LaunchSm90PrefillAttention(const Queue& queue, const Attention& attention);
cudaError_t LaunchSpanMerge(const Queue& queue, const Attention& attention);

}  // namespace reprise::cuda
