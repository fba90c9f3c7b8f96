#pragma once

#include <cstdint>

namespace reprise {

// The quotient rounded up. `dividend` is not negative, and `divisor` is positive.
constexpr int CeilDiv(int dividend, int divisor) { return (dividend + divisor - 1) / divisor; }

// The least multiple of `alignment` that holds `bytes`.
constexpr int64_t AlignUp(int64_t bytes, int64_t alignment) {
  return (bytes + alignment - 1) / alignment * alignment;
}

}  // namespace reprise
