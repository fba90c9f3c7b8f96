#pragma once

#include <memory>

#include "kernels/contract/backend.h"

namespace reprise {

// The last two choose among kernels with equal bits, so they affect only speed.
struct CudaBackendOptions {
  int device = 0;
  bool hopper_kernels = true;  // On a Hopper GPU. False runs the sm_80 kernels there too.
  bool cublaslt = true;        // Try its algorithms beside our own products.
};

// 0 on a machine with no GPU or no driver.
int CudaDeviceCount();

// FAILED_PRECONDITION if there is no such GPU, or it is older than sm_80.
StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(const CudaBackendOptions& options = {});

}  // namespace reprise
