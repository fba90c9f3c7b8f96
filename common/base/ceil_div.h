#pragma once

namespace reprise {

// The quotient rounded up. `dividend` is not negative, and `divisor` is positive.
constexpr int CeilDiv(int dividend, int divisor) { return (dividend + divisor - 1) / divisor; }

}  // namespace reprise
