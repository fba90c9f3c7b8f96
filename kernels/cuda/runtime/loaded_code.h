#pragma once

#include <cuda_runtime_api.h>

namespace reprise::cuda {

// The architecture for which the selected GPU's kernels were compiled, such as 90. It is lower than
// the GPU's own if this build has no code for that, and the driver falls back on an older one's.
cudaError_t CompiledArchitecture(int& architecture);

}  // namespace reprise::cuda
