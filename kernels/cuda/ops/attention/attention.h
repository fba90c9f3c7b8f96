// Paged causal attention. The three kernels share one softmax (softmax.cuh) on one grid of keys
// (spans.h), so which of them computes a row is only a matter of speed.
//
// A block of the cache holds a page's keys and then its values, each [page_tokens][head_dim]. In
// FP8, each sixteen dimensions lie in the order 0, 8, 1, 9 and so on, in which loads of two-byte
// elements give the tensor cores their operands.
#pragma once

#include <array>

#include "kernels/cuda/ops/attention/spans.h"
#include "kernels/cuda/runtime/queue.h"
#include "kernels/cuda/runtime/step_view.h"

namespace reprise::cuda {

// The most query rows in a task of each kind.
inline constexpr int kDecodeRows = 16;
inline constexpr int kPrefillRows = 128;

// The most that registers allow. FP8 needs more warps, to widen it as fast as it arrives.
constexpr int MostDecodeBlocks(int head_dim, KvFormat format) {
  return format == KvFormat::kFp8 && head_dim <= 128 ? 3 : 2;
}
// How many blocks of the decode kernel the GPU holds at once.
int ResidentDecodeBlocks(const Queue& queue, const AttentionShape& shape);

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
  float* partials = nullptr;       // [slots][heads][PartialFloats]
  float* merged = nullptr;         // [multiprocessors][kPrefillRows][head_dim]
  uint32_t* jobs_taken = nullptr;  // Counts for the decode kernel, which leaves it at 0.
  int wave = -1;                   // Unless it is -1, `cache` holds the widened pages of that wave.
  // The decode kernel follows Hopper's prefill kernel, which lets it start as soon as all kernels
  // before the two have ended. One is bound by memory and the other by the tensor cores, so they
  // run side by side, and only a task that resumes a span waits.
  bool side_by_side = false;
  // Prefill tasks 2i and 2i + 1 read the same tiles, so Hopper's blocks share each load in pairs.
  bool paired = false;

  // The same attention, for one wave whose pages are in `widened`.
  Attention OfWave(int index, const KvLayout& layout, const Bf16* widened) const {
    Attention turned = *this;
    turned.kv = layout;
    turned.page_elements = static_cast<int>(layout.page_elements());
    turned.page_rows = turned.page_elements / layout.attention.head_dim;
    turned.cache = widened;
    turned.wave = index;
    return turned;
  }

  constexpr const AttentionTasks& tasks() const { return step->attention[shape]; }
  constexpr const int32_t* PageTables() const {
    return wave < 0 ? step->pages.data + table * step->table_stride : tasks().widened_tables.data;
  }
  constexpr WideningWave Wave(int index) const {
    return index < tasks().waves.size ? tasks().waves.data[index] : WideningWave{};
  }
  constexpr DeviceSpan<AttentionTask> PrefillTasks() const {
    if (wave < 0) return tasks().prefill;
    const WideningWave own = Wave(wave);
    return {tasks().prefill.data + own.first_task, own.tasks};
  }
};

// Widens a wave's pages from an FP8 cache into `widened`, which `layout` describes.
cudaError_t LaunchWidening(const Queue& queue, const Attention& attention, int wave,
                           const KvLayout& layout, Bf16* widened);
cudaError_t LaunchDecodeAttention(const Queue& queue, const Attention& attention);
// These two read only bf16.
cudaError_t LaunchSm80PrefillAttention(const Queue& queue, const Attention& attention);
cudaError_t LaunchSm90PrefillAttention(const Queue& queue, const Attention& attention);
cudaError_t LaunchSpanMerge(const Queue& queue, const Attention& attention);

}  // namespace reprise::cuda
