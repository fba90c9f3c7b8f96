// The definition of routing. From equal logits every backend chooses the same experts and gives
// them the same weights.
#pragma once

#include "kernels/numerics/elementary.h"

namespace reprise {

struct Routing {
  int experts = 0;
  int chosen = 0;  // By each row. From 1 to `experts`.
  // The softmax is over the chosen experts. Otherwise it is over all, and the weights add to less.
  bool renormalize = false;
};

struct ExpertChoice {
  int32_t expert = 0;
  float weight = 0;
};

// Differs for every expert, and is higher for the one to choose first: by logit, then by lower id.
// NaN comes last, so that even a row of garbage chooses distinct experts that exist.
REPRISE_HOST_DEVICE inline uint64_t ExpertRank(float logit, int32_t expert) {
  const uint32_t bits = BitsOf(logit);
  const uint32_t magnitude = bits & 0x7FFFFFFFU;
  uint32_t order = bits >> 31 != 0 ? 0x80000000U - magnitude : 0x80000000U + magnitude;
  if (magnitude > 0x7F800000U) order = 0;
  return uint64_t{order} << 32 | static_cast<uint32_t>(INT32_MAX - expert);
}

// Writes one row's `routing.chosen` choices, by rising id.
REPRISE_HOST_DEVICE inline void RouteRow(const float* logits, const Routing& routing,
                                         ExpertChoice* choices) {
  float best_logit = 0;
  uint64_t lowest_chosen = UINT64_MAX;
  for (int i = 0; i < routing.chosen; ++i) {
    uint64_t next = 0;
    for (int32_t expert = 0; expert < routing.experts; ++expert) {
      const uint64_t rank = ExpertRank(logits[expert], expert);
      if (rank >= lowest_chosen || rank < next) continue;
      next = rank;
      if (i == 0) best_logit = logits[expert];
    }
    lowest_chosen = next;
  }
  float total = 0;
  int count = 0;
  for (int32_t expert = 0; expert < routing.experts; ++expert) {
    const bool is_chosen = ExpertRank(logits[expert], expert) >= lowest_chosen;
    if (!is_chosen && routing.renormalize) continue;
    const float odds = Exp2((logits[expert] - best_logit) * kLog2OfE);
    total += odds;
    if (is_chosen) choices[count++] = {expert, odds};
  }
  for (int i = 0; i < count; ++i) choices[i].weight /= total;
}

}  // namespace reprise
