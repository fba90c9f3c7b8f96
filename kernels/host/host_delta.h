// The delta rule on a host: position by position, in fp32.
#pragma once

#include <span>

#include "kernels/host/delta_rows.h"

namespace reprise {

// One position of one value head.
struct DeltaUpdate {
  std::span<const float> query, key, value;
  float decay = 0;
  float beta = 0;
};

// The inner loops, which are each backend's own.
struct DeltaRoutines {
  void (*silu)(std::span<float> values);
  // Updates `matrix`, which is [key][value], and sets `out` to the query times the new matrix.
  void (*update)(const DeltaUpdate& update, float* matrix, float* out);
};

// Operations::ApplyDeltaRule for one key head of one sequence.
void ApplyDeltaRuleToHead(const DeltaRoutines& routines, const StatePlan& plan,
                          const DeltaRows& rows, Matrix<Bf16> out);

}  // namespace reprise
