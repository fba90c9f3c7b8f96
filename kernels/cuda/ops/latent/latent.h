// Latent attention and its indexer. See Operations for what each call computes. Prefill and decode
// sum in the same order, and no kernel needs a plan from the host.
#pragma once

#include "kernels/contract/operations.h"
#include "kernels/cuda/runtime/queue.h"
#include "kernels/cuda/runtime/scratch_layout.h"
#include "kernels/cuda/runtime/step_view.h"

namespace reprise::cuda {

// The widths that the kernels are written for: GLM-5's and DeepSeek-V3's.
inline constexpr int kLatentDim = 512;
inline constexpr int kRotaryDim = 64;
inline constexpr int kCachedDim = kLatentDim + kRotaryDim;
inline constexpr int kIndexDim = 128;
inline constexpr int kMaxSelected = 2048;

// Attention walks a row's selection in tiles, and its softmax restarts at each span, as spans.h
// says of positions. A score is the sum, in order, of quarters of the cached dimensions. Changing
// any of these changes bits.
inline constexpr int kScoreQuarters = 4;
inline constexpr int kQuarterSteps = kCachedDim / 16 / kScoreQuarters;
inline constexpr int kSelectionTile = 64;
// Without an indexer the selection is the whole context, and short spans would be too many.
REPRISE_HOST_DEVICE inline int SelectionSpan(const LatentShape& shape) {
  return shape.selects_keys() ? 256 : 1024;
}
// The indexer adds up this many heads at a time, and then those sums in order.
inline constexpr int kIndexHeadsAtOnce = 32;
// Scores are read this many at a time.
inline constexpr int kScoreVector = 4;

// A block of attention takes a group of this many heads, or on Hopper up to two groups.
inline constexpr int kHeadGroup = 16;

// What the kernels of one program share.
struct LatentContext {
  void LayOut(const ProgramSpec& spec, int multiprocessors, ScratchLayout& layout);

  const StepView* step = nullptr;
  LatentShape shape;
  int page_tokens = 0;
  int max_context = 0;
  float* scores = nullptr;  // [scored_rows][score_columns]
  int score_columns = 0;    // max_context, rounded up to whole vectors.
  int scored_rows = 0;      // The indexer takes a step's rows in waves of this many.
  int most_spans = 0;       // Of a row.
  float* partials = nullptr;
  int partial_slots = 0;  // Each is for one span of one head.
};

struct LatentStore {
  Matrix<Bf16> x;
  LatentTransform transform;
  Bf16* query = nullptr;
  Bf16* latent_cache = nullptr;
  Bf16* index_cache = nullptr;
};
cudaError_t LaunchStoreLatent(const Queue& queue, const LatentContext& context,
                              const LatentStore& store);

cudaError_t LaunchRotateLatentQueries(const Queue& queue, const LatentContext& context,
                                      Matrix<Bf16> queries, const float* rotary_table);

struct KeySelection {
  Matrix<Bf16> queries;
  Matrix<float> head_weights;
  const Bf16* index_cache = nullptr;
  int32_t* selection = nullptr;
};
cudaError_t LaunchSelectKeys(const Queue& queue, const LatentContext& context,
                             const KeySelection& select);

struct LatentAttention {
  const Bf16* absorbed = nullptr;
  Matrix<Bf16> queries;
  const int32_t* selection = nullptr;
  const Bf16* cache = nullptr;
  Bf16* out = nullptr;
  float log2_scale = 0;
};
cudaError_t LaunchAttendLatent(const Queue& queue, const LatentContext& context,
                               const LatentAttention& attention);

// How attention's work is divided into jobs.
struct LatentJobs {
  int heads = kHeadGroup;    // Of one job.
  bool spans_apart = false;  // A job takes one span, and leaves a partial that is yet to be merged.
};

// What LaunchAttendLatent calls on Hopper.
cudaError_t LaunchSm90AttendLatent(const Queue& queue, const LatentContext& context,
                                   const LatentAttention& attention, LatentJobs jobs);
// For 64 heads at a time, over whole rows of a bf16 cache.
cudaError_t LaunchPairedAttendLatent(const Queue& queue, const LatentContext& context,
                                     const LatentAttention& attention);

}  // namespace reprise::cuda
