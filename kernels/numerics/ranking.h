#pragma once

#include "kernels/numerics/portable.h"

namespace reprise {

// The one order in which experts and keys are chosen: higher for a higher score, and among equal
// scores for a lower id. -0 equals +0, and NaN comes last, so that even garbage has a full order.
REPRISE_HOST_DEVICE inline uint64_t RankOf(float score, int32_t id) {
  const uint32_t bits = BitsOf(score);
  const uint32_t magnitude = bits & 0x7FFFFFFFU;
  uint32_t order = bits >> 31 != 0 ? 0x80000000U - magnitude : 0x80000000U + magnitude;
  if (magnitude > 0x7F800000U) order = 0;
  return uint64_t{order} << 32 | static_cast<uint32_t>(INT32_MAX - id);
}

REPRISE_HOST_DEVICE inline int32_t IdOfRank(uint64_t rank) {
  return INT32_MAX - static_cast<int32_t>(rank & 0x7FFFFFFFU);
}

}  // namespace reprise
