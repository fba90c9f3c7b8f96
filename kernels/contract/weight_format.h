#pragma once

#include "kernels/contract/weight.h"

namespace reprise {

// UNIMPLEMENTED if `spec` uses a quantised format where no backend can: see WeightFormat.
Status CheckFormat(const WeightSpec& spec);

}  // namespace reprise
