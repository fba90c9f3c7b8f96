#pragma once

#include <span>

#include "kernels/cpu/routines.h"

namespace reprise::cpu {

// The pick that kernels/numerics/sampling.h defines, in linear time. `logits` has one entry for
// each id that exists. `history` holds the sequence's tokens up to and including
// `output.position`, or nothing if the output has no penalties. `mask` may be null.
Pick SampleRow(const Routines& routines, std::span<const float> logits, const StepOutput& output,
               std::span<const TokenId> history, std::span<const LogitBias> biases,
               const uint32_t* mask);

}  // namespace reprise::cpu
