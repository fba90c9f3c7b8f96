// How a projection becomes a decay. Sigmoid, which makes the other gates, is in routing.h.
#pragma once

#include <cmath>

#include "kernels/numerics/elementary.h"
#include "kernels/numerics/routing.h"

namespace reprise {

// The base-2 logarithm of exp(-exp(log_rate) softplus(x)). It is finite, whatever they are.
REPRISE_HOST_DEVICE inline float Log2OfDecay(float log_rate, float x) {
  constexpr float kLeast = -128;  // Exp2 makes 0 of it.
  const float softplus = (x > 0 ? x : 0) + Ln(1.0F + Exp2(fabsf(x) * -kLog2OfE));
  const float result = Exp2(log_rate * kLog2OfE) * softplus * -kLog2OfE;
  return result > kLeast ? result : kLeast;
}

}  // namespace reprise
