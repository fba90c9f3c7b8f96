// The delta rule on tensor cores, in blocks of kStateBlock positions.
//
// With S the state at a block's start, d(i) the decay from there through row i, and d(i, j) that
// from row j to row i:
//
//   u = T (v - d(i) k S), where T = (I + A)^-1 diag(beta), A(i, j) = beta_i d(i, j) k_i.k_j, j < i
//   o = d(i) q S + P u,   where P(i, j) = d(i, j) q_i.k_j, j <= i
//   S at the next block = d(last) S + k^T (d(last, j) u)
//
// One kernel prepares all that does not depend on S, for every block at once, and a second takes
// each S through its blocks. T and P are triangular and every factor is finite, so a row's bits do
// not depend on the rows after it. Decoding is thus the same code, on a block that is not full.
#pragma once

#include <cstdint>

#include "kernels/contract/delta.h"
#include "kernels/contract/step_plan.h"
#include "kernels/cuda/runtime/queue.h"
#include "kernels/cuda/runtime/scratch_layout.h"
#include "kernels/cuda/runtime/step_view.h"

namespace reprise::cuda {

inline constexpr int kDeltaDim = 128;  // Of keys and of values.
inline constexpr int kMaxDeltaGroup = 4;

// Of one block of one key head.
struct alignas(16) KeyBlock {
  Bf16 queries[kStateBlock][kDeltaDim];
  Bf16 keys[kStateBlock][kDeltaDim];
};

// Of one block of one value head.
struct alignas(16) ValueBlock {
  struct alignas(16) Factors {
    Bf16 updates[kStateBlock][kStateBlock];  // T
    Bf16 scores[kStateBlock][kStateBlock];   // P
    float from_start[kStateBlock];           // d(i)
    float to_end[kStateBlock];               // d(last, j)
  };

  Bf16 values[kStateBlock][kDeltaDim];
  Factors factors;
};

// The most that the sequences of a step can have, counting those of their recent rows.
inline int MostDeltaBlocks(const ProgramSpec& spec) {
  return (spec.max_rows + spec.max_sequences * (kRecentRows + kStateBlock - 2)) / kStateBlock;
}

// Both are [block][head].
struct DeltaScratch {
  KeyBlock* key_blocks = nullptr;
  ValueBlock* value_blocks = nullptr;

  void LayOut(const ProgramSpec& spec, ScratchLayout& layout) {
    const int64_t count = int64_t{MostDeltaBlocks(spec)} * spec.shapes.delta->key_heads;
    layout.Place(key_blocks, count);
    layout.Place(value_blocks, count * spec.shapes.delta->group);
  }
};

struct DeltaStep {
  const StepView* step = nullptr;
  int most_sequences = 0;
  DeltaLayer layer;
  DeltaScratch scratch;
  Matrix<Bf16> out;
};

cudaError_t LaunchPrepareDeltaBlocks(const Queue& queue, const DeltaStep& delta);
cudaError_t LaunchScanDeltaBlocks(const Queue& queue, const DeltaStep& delta);

}  // namespace reprise::cuda
