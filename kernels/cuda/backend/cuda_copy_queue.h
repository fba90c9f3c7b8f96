#pragma once

#include <memory>

#include "kernels/contract/copy_queue.h"
#include "kernels/cuda/runtime/gpu.h"

namespace reprise::cuda {

// A stream of its own, served by the GPU's copy engines. `gpu` outlives it.
StatusOr<std::unique_ptr<CopyQueue>> MakeCudaCopyQueue(const Gpu& gpu, CopyDirection direction);

}  // namespace reprise::cuda
