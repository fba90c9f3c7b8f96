#pragma once

#include <algorithm>
#include <cmath>
#include <span>

#include "kernels/numerics/fp8.h"

namespace reprise {

// How a host backend honours WeightSpec::fp8_inputs: it rounds a row of x to FP8, widens it again
// as it does the weight, and multiplies as usual.
inline void RoundThroughFp8(std::span<Bf16> row) {
  for (size_t first = 0; first < row.size(); first += kFp8Block) {
    const std::span block = row.subspan(first, std::min<size_t>(kFp8Block, row.size() - first));
    float top = 0;
    bool finite = true;
    for (const Bf16 x : block) {
      top = std::max(top, std::abs(ToFloat(x)));
      finite &= std::isfinite(ToFloat(x));
    }
    if (!finite) continue;
    const Fp8Scaling scaling = Fp8Scaling::Of(top);
    for (Bf16& x : block) x = WidenFp8(ToFp8(ToFloat(x) * scaling.to_code), scaling.scale);
  }
}

}  // namespace reprise
