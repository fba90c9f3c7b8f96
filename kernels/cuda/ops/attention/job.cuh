// What the attention kernels share besides their arithmetic: finding their work and their data.
#pragma once

#include "kernels/cuda/ops/attention/attention.h"
#include "kernels/cuda/ops/attention/results.cuh"

namespace reprise::cuda {

// One KV head of one task.
template <int kHeadDim>
class AttentionJob {
 public:
  __device__ AttentionJob(const Attention& attention, const AttentionTask& task, int kv_head)
      : task(task),
        kv_head(kv_head),
        attention_(attention),
        group_(attention.kv.attention.group()),
        pages_(attention.step->pages.data + task.first_page) {}

  const AttentionTask task;
  const int kv_head;

  __device__ int rows() const { return task.tokens * group_; }
  __device__ int tiles() const { return CeilDiv(task.key_end - task.key_begin, kKeyTile); }
  __device__ int FirstKey(int tile) const { return task.key_begin + tile * kKeyTile; }
  __device__ int PositionOf(int row) const { return task.first_position + row / group_; }
  // Whether some row must not see some key of the tile that starts at `key`.
  __device__ bool HidesKeys(int key) const { return key + kKeyTile - 1 > task.first_position; }

  // The cache row, counted in heads, with the key or value of position `key`. A position past the
  // task's last page gets the same slot of that page.
  __device__ int CacheRow(KvPart part, int key) const {
    const KvLayout& kv = attention_.kv;
    const int page = __ldg(pages_ + (min(key, task.key_end - 1) >> (__ffs(kv.page_tokens) - 1)));
    const int block = page * kv.attention.kv_heads + kv_head;
    return (2 * block + (part == KvPart::kValue)) * kv.page_tokens + (key & (kv.page_tokens - 1));
  }

  __device__ const Bf16* Query(int row) const {
    return attention_.qkv +
           int64_t{task.first_row + row / group_} * attention_.kv.attention.qkv_columns() +
           HeadOf(row) * kHeadDim;
  }

  // Starts copying a tile of keys or values, with zeros past the task's end.
  template <int kThreads, bool kReadOnce = false>
  __device__ void CopyTile(KvPart part, int first_key, SwizzledTile<kHeadDim> tile) const {
    constexpr int kVectors = SwizzledTile<kHeadDim>::kVectors;
    constexpr int kRowsAtOnce = kThreads / kVectors;
    constexpr int kLeastPage = 16;
    const int vector = threadIdx.x % kVectors;
    const uint64_t policy = CachePolicy(kReadOnce);
    const Bf16* source = nullptr;
#pragma unroll
    for (int offset = 0; offset < kKeyTile; offset += kRowsAtOnce) {
      const int row = offset + threadIdx.x / kVectors;
      source = offset % kLeastPage != 0
                   ? source + kRowsAtOnce * kHeadDim
                   : attention_.cache + int64_t{CacheRow(part, first_key + row)} * kHeadDim +
                         vector * kVectorElements;
      CopyVectorAsync(source, first_key + row < task.key_end, tile.At(row, vector), policy);
    }
  }

  // Writes a warp's results: rows from `first_row`, 2 * kCount dimensions from `first_dim`.
  template <int kCount>
  __device__ void Store(int first_row, int first_dim, const Softmax (&total)[2],
                        const float (&values)[kCount]) const {
    const int heads = attention_.kv.attention.heads;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = first_row + LaneIndex() / 4 + 8 * half;
      if (row >= rows()) continue;
      const int token = row / group_;
      if (task.first_slot < 0) {
        Bf16* out =
            attention_.out + (int64_t{task.first_row + token} * heads + HeadOf(row)) * kHeadDim;
        StoreNormalized(values, half, total[half], first_dim, out);
      } else {
        const int64_t slot = task.first_slot + token * task.slots_per_token;
        float* out = attention_.partials + (slot * heads + HeadOf(row)) * PartialFloats(kHeadDim);
        StorePartial<kHeadDim>(values, half, total[half], first_dim, out);
      }
    }
  }

 private:
  __device__ int HeadOf(int row) const { return kv_head * group_ + row % group_; }

  const Attention& attention_;
  const int group_;
  const int32_t* const pages_;
};

// Calls `run` with each job of this block. Jobs come longest first and are dealt to the blocks
// forwards and backwards in turn, which evens their loads with no counter to reset.
template <int kHeadDim, typename Run>
__device__ void ForEachJob(const Attention& attention, DeviceSpan<AttentionTask> tasks,
                           const Run& run) {
  const int kv_heads = attention.kv.attention.kv_heads;
  for (int round = 0;; ++round) {
    const int job = round * gridDim.x + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
    if (job >= tasks.size * kv_heads) return;
    run(AttentionJob<kHeadDim>(attention, tasks.data[job / kv_heads], job % kv_heads));
  }
}

}  // namespace reprise::cuda
