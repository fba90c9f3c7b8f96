#pragma once

#include <span>

#include "kernels/contract/operations.h"
#include "worker/cache/layout/device_cache.h"
#include "worker/model/layers/residual_stream.h"
#include "worker/model/layers/workspace.h"

namespace reprise {

// One step on one rank, as its layers see it.
struct Pass {
  Operations& ops;
  ResidualStream& stream;
  const Workspace& workspace;
  const DeviceCache& cache;
  // No other rank holds a slice, so a backend may add a sum's parts itself.
  bool alone = true;

  // A row of `scratch` for each of the step's rows.
  template <typename T>
  Matrix<T> Rows(Scratch<T> scratch, int columns) const {
    return {workspace.Of(scratch), ops.rows(), columns};
  }
};

}  // namespace reprise
