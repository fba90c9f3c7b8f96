// What a model would take of each GPU, worked out with no GPU and no weights.
#pragma once

#include <cstdint>
#include <string>

#include "worker/config/options.h"
#include "worker/model/checkpoint.h"

namespace reprise {

// Of the fullest rank.
struct MemoryPlan {
  int slices = 0;  // Those of the options, or more if the ranks need more.
  int64_t weight_bytes = 0;
  int64_t working_bytes = 0;  // A step's activations, and CUDA's own needs. 0 if it does not fit.
  int64_t kv_bytes = 0;
  int64_t kv_tokens = 0;  // Of the whole worker, in sequences of `max_context` tokens.
  int max_context = 0;    // What the worker would serve.
  std::string shortfall;  // Why it does not fit. Empty if it does.
};

// `checkpoint` has random weights. `gpu_bytes` is all the memory of one GPU.
StatusOr<MemoryPlan> PlanMemory(const Checkpoint& checkpoint, const SizingOptions& options,
                                int slices, int ranks, int64_t gpu_bytes,
                                int64_t adapter_bytes = 0);

}  // namespace reprise
