// A step's own small copies to and from the host. A kernel makes them, because the copy engines
// take their work in order: behind the tiers' pages, a step would wait for tens of milliseconds.
#pragma once

#include <cstdint>

#include "kernels/cuda/runtime/queue.h"

namespace reprise::cuda {

// Either side may be pinned host memory. Both addresses, and `bytes`, are multiples of four. It
// starts once all earlier kernels have ended.
cudaError_t LaunchCopyWords(const Queue& queue, const void* source, void* target, int64_t bytes);

// The same, but later kernels may read `target` even before AwaitEarlierKernels.
cudaError_t LaunchSendStep(const Queue& queue, const void* source, void* target, int64_t bytes);

}  // namespace reprise::cuda
