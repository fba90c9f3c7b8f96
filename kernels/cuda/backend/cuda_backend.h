#pragma once

#include <memory>

#include "kernels/contract/backend.h"

namespace reprise {

// All but the first choose among kernels with equal bits, so they affect only speed.
struct CudaBackendOptions {
  int device = 0;
  // On a Hopper GPU. False runs the kernels of every other GPU there, within kLeastSharedBytes.
  bool hopper_kernels = true;
  bool cublaslt = true;  // Try its algorithms beside our own products.
  bool graphs = true;    // Record decode steps. False launches their kernels one by one.
};

// 0 on a machine with no GPU or no driver. A driver that is there and fails is FAILED_PRECONDITION.
StatusOr<int> CudaDeviceCount();

// FAILED_PRECONDITION if there is no such GPU, or it is older than sm_80.
StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(const CudaBackendOptions& options = {});

}  // namespace reprise
