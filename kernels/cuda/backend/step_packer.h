#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/ops/attention/planner.h"
#include "kernels/cuda/runtime/step_view.h"

namespace reprise::cuda {

// The most that PackStep writes for any step of `spec`, with room for its masks.
int64_t PackedStepBytes(const ProgramSpec& spec, const AttentionPlanner& planner);

// Writes a StepView and then its arrays to `host`, with pointers that hold once the bytes have been
// copied to `device`, so that a step costs one transfer. Returns their number, which is also where
// the step's masks belong.
int64_t PackStep(const StepPlan& plan, const AttentionPlan& attention, const ProgramSpec& spec,
                 std::byte* host, const std::byte* device);

}  // namespace reprise::cuda
