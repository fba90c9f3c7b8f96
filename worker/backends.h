// The one place that knows which backends this build has.
#pragma once

#include <memory>
#include <string_view>

#include "kernels/contract/backend.h"

namespace reprise {

// Turns --device into "cpu" or "cuda". Asking for CUDA where there is none is FAILED_PRECONDITION.
StatusOr<std::string_view> ResolveDevice(std::string_view device);

// `device` is auto, cpu or cuda. `threads` is for the CPU: 0 takes every core.
StatusOr<std::unique_ptr<Backend>> MakeBackend(std::string_view device, int threads = 0);

}  // namespace reprise
