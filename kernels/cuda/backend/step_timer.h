#pragma once

#include <map>
#include <string>
#include <vector>

#include "kernels/contract/backend.h"
#include "kernels/cuda/runtime/gpu.h"

namespace reprise::cuda {

using OperationTimes = std::map<std::string, OperationTime>;

// Times the operations of one step on the GPU, and shows each to profilers as an NVTX range. The
// marks keep neighbouring kernels from overlapping, so a timed step is slower than a real one.
class StepTimer {
 public:
  explicit StepTimer(const Gpu& gpu) : gpu_(gpu) {}

  Status Begin(std::string name);
  Status End();

  // Once the step has finished: adds its operations to `totals`, and forgets them.
  Status Collect(OperationTimes& totals);

 private:
  Status Mark(size_t index);

  const Gpu& gpu_;
  std::vector<std::string> names_;
  std::vector<Event> marks_;  // Two for each name. Kept for the next step.
};

}  // namespace reprise::cuda
