// Sharing jobs out as their takers become free.
#pragma once

#include <cstdint>

namespace reprise::cuda {

// Each of `takers` starts on the job of its own number, and calls this once for each job that it
// does. Returns the next job that nobody has, or `jobs` or more. The last call wraps `drawn` to 0,
// so it is ready for the next kernel.
__device__ inline int DrawJob(uint32_t* drawn, int takers, int jobs) {
  return takers + static_cast<int>(atomicInc(drawn, jobs - 1));
}

}  // namespace reprise::cuda
