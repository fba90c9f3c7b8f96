#pragma once

#include <vector>

#include "common/checkpoint/model_config.h"

namespace reprise {

// HeadTransform::rotary_table for the first `positions` positions. It is made with the four basic
// operations alone, because libm's functions differ in their last bits between machines.
std::vector<float> MakeRotaryTable(const RopeConfig& rope, int head_dim, int positions);

}  // namespace reprise
