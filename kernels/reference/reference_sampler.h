#pragma once

#include <span>

#include "kernels/contract/step_plan.h"

namespace reprise {

// kernels/numerics/sampling.h, step by step. `logits` has one entry for each id that exists, and
// `history` holds the sequence's tokens up to and including `output.position`. `mask` may be null.
Pick ReferenceSample(std::span<const float> logits, const StepOutput& output,
                     std::span<const TokenId> history, std::span<const LogitBias> biases,
                     const uint32_t* mask);

}  // namespace reprise
