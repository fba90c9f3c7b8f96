#pragma once

#include <cstdint>

#include "worker/engine/engine_options.h"
#include "worker/options.h"

namespace reprise {

struct DeviceFacts {
  bool is_gpu = false;
  bool asynchronous = false;
  int64_t free_bytes = 0;  // With the weights loaded.
};

// Settles what `options` leave open, the size of the KV pool above all. If the pool cannot fit the
// device, or cannot hold one whole context, the error gives the sizes and the flags to change.
StatusOr<EngineOptions> SizeEngine(const WorkerOptions& options, const Model& model,
                                   const DeviceFacts& device);

}  // namespace reprise
