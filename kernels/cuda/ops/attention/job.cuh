// What the attention kernels share besides their arithmetic: finding their work and their data.
#pragma once

#include <bit>

#include "kernels/cuda/ops/attention/attention.h"
#include "kernels/cuda/ops/attention/results.cuh"

namespace reprise::cuda {

inline constexpr int kLeastPage = 16;  // Tokens.

// The tiles of one size of head.
template <int kHeadDim>
struct HeadTiles {
  // In shared memory, where the dimensions past kHeadDim hold anything.
  static constexpr int kWidth = std::bit_ceil<unsigned>(kHeadDim);
  static constexpr int kKeys = KeyTile(kHeadDim);
  static constexpr int kScores = kKeys / 2;  // In one thread.
  static constexpr int kKeySteps = kKeys / 16;
  using Tile = SwizzledTile<kWidth>;
  static constexpr int kKeyBytes = kKeys * Tile::kRowBytes;
  static constexpr int kQueryBytes = kPrefillRows * Tile::kRowBytes;
};

// One KV head of one task.
template <int kHeadDim>
class AttentionJob {
  static constexpr int kKeyTile = KeyTile(kHeadDim);
  using Tile = HeadTiles<kHeadDim>::Tile;

 public:
  __device__ AttentionJob(const Attention& attention, const AttentionTask& task, int kv_head)
      : task(task),
        kv_head(kv_head),
        attention_(attention),
        group_(attention.kv.attention.group()),
        pages_(attention.PageTables() + task.first_page) {}

  const AttentionTask task;
  const int kv_head;

  __device__ int rows() const { return task.tokens * group_; }
  __device__ int tiles() const { return CeilDiv(task.key_end - task.key_begin, kKeyTile); }
  __device__ int FirstKey(int tile) const { return task.key_begin + tile * kKeyTile; }

  // Whether some row must not see some key of the tile that starts at `key`.
  __device__ bool HidesKeys(int key) const { return HidesLateKeys(key) || HidesEarlyKeys(key); }
  // Hides from one of a thread's rows the keys of that tile that it must not see.
  template <int kScores>
  __device__ void Hide(float (&scores)[kScores], int half, int row, int key) const {
    if (HidesLateKeys(key)) HideKeys(scores, half, PositionOf(row) - key);
    if (HidesEarlyKeys(key)) {
      HideEarlyKeys(scores, half, max(PositionOf(row) - window() + 1, shape().first_key) - key);
    }
  }

  __device__ bool shared() const { return task.first_merge >= 0; }
  __device__ bool LeavesSpanOpen() const { return shared() && !StartsSpan(task.key_end); }

  // For the decode kernel: waits until the step's queries, keys and values may be read.
  __device__ void AwaitNewRows() const {
    if (!attention_.side_by_side) AwaitEarlierKernels();
  }

  // The step's row of one of the task's tokens.
  __device__ int StepRow(int token) const {
    return shared() ? MergeOf(token).row : task.first_row + token;
  }

  // In a bf16 cache, the row, counted in heads, with the key or value of position `key`. Here and
  // below, a position past the task's last page gets the same slot of that page.
  __device__ int CacheRow(KvPart part, int key) const {
    return PageOf(key) * attention_.page_rows +
           (2 * kv_head + (part == KvPart::kValue)) * page_tokens() + SlotOf(key);
  }

  // In an FP8 cache, that key or value, and the position's two exponents.
  struct Fp8Row {
    const uint8_t* codes;
    const uint8_t* exponents;
  };
  __device__ Fp8Row Fp8RowOf(KvPart part, int key) const {
    const RowGroups groups = {kHeadDim, kHeadDim};
    const auto* block = reinterpret_cast<const uint8_t*>(
        attention_.cache + int64_t{PageOf(key)} * attention_.page_elements +
        kv_head * page_tokens() * groups.RowElements(KvFormat::kFp8));
    return {block + groups.CodesAt(page_tokens(), SlotOf(key), part == KvPart::kValue),
            block + groups.ExponentAt(page_tokens(), SlotOf(key), 0)};
  }

  __device__ const Bf16* Query(int row) const {
    return attention_.qkv + int64_t{StepRow(row / group_)} * attention_.kv.attention.qkv_columns() +
           HeadOf(row) * kHeadDim;
  }

  // Starts copying a tile of bf16 keys or values, with zeros past the task's end.
  template <int kThreads, bool kReadOnce = false>
  __device__ void CopyTile(KvPart part, int first_key, Tile tile) const {
    constexpr int kVectors = Tile::kVectors;
    constexpr int kRowsAtOnce = kThreads / kVectors;
    const int vector = threadIdx.x % kVectors;
    if (vector * kVectorElements >= kHeadDim) return;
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

  // Writes a warp's results: rows from `first_row`, 2 * kCount dimensions from `first_dim`. They
  // are those of the merged spans, or of the one that is left open.
  template <int kCount>
  __device__ void Store(int first_row, int first_dim, const Softmax (&softmax)[2],
                        const float (&values)[kCount]) const {
    if (first_dim >= kHeadDim) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = first_row + LaneIndex() / 4 + 8 * half;
      if (row >= rows()) continue;
      if (task.first_slot < 0) {
        const int64_t head = int64_t{task.first_row + row / group_} * heads() + HeadOf(row);
        const Softmax total = WithSink(softmax[half], SinkOf(attention_.sinks, HeadOf(row)));
        StoreNormalized(values, half, total, first_dim, attention_.out + head * kHeadDim);
      } else if (LeavesSpanOpen()) {
        StoreOpenSpan<kHeadDim>(values, half, softmax[half], first_dim, Partial(row));
      } else {
        StorePartial<kHeadDim>(values, half, softmax[half], first_dim, Partial(row));
      }
    }
  }

  // Takes up the span that a shared task left open, if there is one. A warp that has no dimensions
  // gets the softmax too, since it weighs keys for the others.
  template <int kCount>
  __device__ void Resume(int first_row, int first_dim, RowPair<kCount>& pair) const {
    if (!task.resumes) return;
    AwaitEarlierKernels();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = first_row + LaneIndex() / 4 + 8 * half;
      if (row >= rows()) continue;
      LoadOpenSpan<kHeadDim>(Partial(row), half, first_dim, pair.span[half], pair.of_span);
    }
  }

 private:
  __device__ const AttentionShape& shape() const { return attention_.kv.attention; }
  __device__ int heads() const { return shape().heads; }
  __device__ int page_tokens() const { return attention_.kv.page_tokens; }
  __device__ int SlotOf(int key) const { return key & (page_tokens() - 1); }
  __device__ int PageOf(int key) const {
    return __ldg(pages_ + (min(key, task.key_end - 1) >> (__ffs(page_tokens()) - 1)));
  }
  __device__ int window() const { return shape().window; }
  __device__ bool HidesLateKeys(int key) const { return key + kKeyTile - 1 > task.first_position; }
  __device__ bool HidesEarlyKeys(int key) const {
    return key < max(task.first_position + task.tokens - window(), shape().first_key);
  }
  // The last position that a row sees.
  __device__ int PositionOf(int row) const {
    return task.first_position + (shape().causal ? row / group_ : 0);
  }
  __device__ int HeadOf(int row) const { return kv_head * group_ + row % group_; }
  __device__ const SpanMerge& MergeOf(int token) const {
    return attention_.tasks().merges.data[task.first_merge + token];
  }

  __device__ float* Partial(int row) const {
    const int token = row / group_;
    const int64_t slot =
        task.first_slot + (shared() ? MergeOf(token).first_slot : token * task.slots_per_token);
    return attention_.partials + (slot * heads() + HeadOf(row)) * PartialFloats(kHeadDim);
  }

  const Attention& attention_;
  const int group_;
  const int32_t* const pages_;
};

// Calls `run` with each prefill job of this block. Jobs come longest first and are dealt to the
// blocks forwards and backwards in turn, which evens their loads with no counter to wait for. The
// two blocks of a pair take the same head of neighbouring tasks.
template <int kHeadDim, typename Run>
__device__ void ForEachPrefillJob(const Attention& attention, const Run& run) {
  const DeviceSpan<AttentionTask> tasks = attention.PrefillTasks();
  const bool pair = attention.paired;
  const int kv_heads = attention.kv.attention.kv_heads;
  for (int round = 0;; ++round) {
    const int job = round * gridDim.x + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
    if (job >= tasks.size * kv_heads) return;
    const int of_pair = pair ? job / 2 : job;
    const int task = pair ? of_pair / kv_heads * 2 + job % 2 : job / kv_heads;
    run(AttentionJob<kHeadDim>(attention, tasks.data[task], of_pair % kv_heads));
  }
}

}  // namespace reprise::cuda
