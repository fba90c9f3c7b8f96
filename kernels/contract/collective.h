// What ranks do together within a step.
#pragma once

#include "kernels/contract/communicator.h"
#include "kernels/contract/tensor.h"

namespace reprise {

class CollectiveOperations {
 public:
  virtual ~CollectiveOperations() = default;

  // Runs `transfer`, unless the backend is only looking the forward pass over.
  virtual void Exchange(Communicator& communicator, const Transfer& transfer) = 0;

  // Fills `out` with matrices side by side. They are shaped like `first`, and follow it in memory.
  virtual void JoinColumns(Matrix<float> first, Matrix<float> out) = 0;
};

}  // namespace reprise
