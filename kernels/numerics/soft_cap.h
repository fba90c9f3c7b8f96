#pragma once

#include "kernels/numerics/elementary.h"

namespace reprise {

// cap * tanh(x / cap), to within a few units in the last place of `cap`. What is not finite stays
// so, so that an overflow is still seen.
REPRISE_HOST_DEVICE inline float SoftCapped(float x, float cap) {
  if (!IsFinite(x)) return x;
  const float odds = Exp2((x < 0 ? x : -x) * (2 * kLog2OfE / cap));
  return (x < 0 ? -cap : cap) * ((1.0F - odds) / (1.0F + odds));
}

}  // namespace reprise
