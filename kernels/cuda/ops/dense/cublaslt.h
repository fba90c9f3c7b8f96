#pragma once

#include <cublasLt.h>

#include <memory>
#include <vector>

#include "kernels/cuda/ops/dense/kernel_choice.h"
#include "kernels/cuda/runtime/gpu.h"

namespace reprise::cuda {

// cuBLASLt as a source of product kernels.
class CublasLt {
 public:
  // FAILED_PRECONDITION if the library is not installed.
  static StatusOr<std::unique_ptr<CublasLt>> Open(const Gpu& gpu);
  ~CublasLt();

  // Its best guesses for `shape` among algorithms that do not split a sum. NVIDIA promises nothing
  // of their bits, so none may be used unchecked. They must not outlive this object.
  std::vector<ProductKernel> Kernels(const ProductShape& shape, int most) const;

 private:
  explicit CublasLt(const Queue& queue) : queue_(queue) {}

  Queue queue_;
  cublasLtHandle_t handle_ = nullptr;
  Buffer workspace_;
};

}  // namespace reprise::cuda
