#pragma once

#include <memory>

#include "kernels/cpu/routines.h"
#include "kernels/host/host_operations.h"

namespace reprise::cpu {

// Operations that divide their work between `threads` threads of their own, and leave all
// arithmetic to `routines`. Weights must be PackedWeights.
std::unique_ptr<HostOperations> MakeCpuOperations(const ProgramSpec& spec, const Routines& routines,
                                                  int threads);

}  // namespace reprise::cpu
