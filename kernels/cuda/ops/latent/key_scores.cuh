// The indexer's first half, as both of its kernels do it: a block takes a few rows, and every
// gridDim.y-th tile of their keys. Keys are the products' left operand, and index heads the right.
#pragma once

#include "kernels/cuda/ops/latent/best_keys.h"
#include "kernels/cuda/ops/latent/cache_row.cuh"

namespace reprise::cuda {

inline constexpr int kBlockRows = 8;
inline constexpr int kIndexSteps = kIndexDim / 16;

// Consecutive rows of one sequence, with their index heads from `first_head` on.
struct RowRun {
  int first_row;
  int rows;
  int first_head;
};

// Calls `score(run)` for all that the rows [begin, end) of the step are made of.
template <typename Score>
__device__ void ForEachRun(const LatentContext& context, int begin, int end, const Score& score) {
  const RowView* rows = context.step->rows.data;
  for (int first = begin, next = begin + 1; first < end; ++next) {
    if (next < end && rows[next].first_page == rows[first].first_page &&
        rows[next].position == rows[next - 1].position + 1) {
      continue;
    }
#pragma unroll 1
    for (int head = 0; head < context.shape.index_heads; head += kIndexHeadsAtOnce) {
      score(RowRun{first, next - first, head});
    }
    first = next;
  }
}

__device__ inline const Bf16* IndexQuery(const LatentShape& shape, const KeySelection& select,
                                         int row, int head) {
  return select.queries.data + int64_t{row} * select.queries.columns +
         shape.heads * shape.query_dim() + head * kIndexDim;
}

// One row's weights for kIndexHeadsAtOnce heads, shared out as a warp's products are.
class HeadWeights {
 public:
  __device__ void Load(const LatentShape& shape, const KeySelection& select, int row,
                       int first_head) {
    const float* weights = select.head_weights.data + int64_t{row} * select.head_weights.columns;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int head = first_head + i / 2 * 8 + 2 * (LaneIndex() % 4) + i % 2;
      weights_[i] = head < shape.index_heads ? weights[head] : 0;
    }
  }

  // From the products of 16 keys with the heads: the scores of keys g and g + 8.
  __device__ float2 Score(const float* dots) const {
    float2 score = {};
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      score.x = fmaf(weights_[i], fmaxf(dots[i / 2 * 4 + i % 2], 0.0F), score.x);
      score.y = fmaf(weights_[i], fmaxf(dots[i / 2 * 4 + 2 + i % 2], 0.0F), score.y);
    }
    return {ReduceLanes<4>(score.x, Plus{}), ReduceLanes<4>(score.y, Plus{})};
  }

 private:
  static constexpr int kCount = kIndexHeadsAtOnce / 4;

  float weights_[kCount];
};

// Adds what HeadWeights::Score gave for the keys from `first_key` on to a row's `keys` scores.
__device__ inline void AddScores(float2 score, const RowRun& run, int first_key, int keys,
                                 float* scores) {
  const int t = LaneIndex() % 4;
  const int key = first_key + LaneIndex() / 4 + 8 * t;
  if (t >= 2 || key >= keys) return;
  const float own = t == 0 ? score.x : score.y;
  scores[key] = run.first_head == 0 ? own : scores[key] + own;
}

// For many rows on Hopper, with the bits of indexer.cu.
cudaError_t LaunchSm90ScoreKeys(const Queue& queue, const LatentContext& context,
                                const KeySelection& select, Wave wave);

}  // namespace reprise::cuda
