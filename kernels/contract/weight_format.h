#pragma once

#include <string_view>

#include "kernels/contract/weight.h"

namespace reprise {

// For people: "bf16", "FP8".
std::string_view NameOf(WeightFormat format);

// UNIMPLEMENTED if `spec` uses a quantised format where no backend can: see WeightFormat.
Status CheckFormat(const WeightSpec& spec);

}  // namespace reprise
