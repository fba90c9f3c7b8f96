#pragma once

#include <map>
#include <memory>
#include <span>

#include "kernels/cuda/ops/dense/cublaslt.h"
#include "kernels/cuda/ops/dense/kernel_choice.h"
#include "kernels/cuda/runtime/gpu.h"

namespace reprise::cuda {

// Keeps, for each shape of product, the fastest kernel that gives the defining kernel's bits in
// every row. Since only such kernels compete, timing cannot change a result. For one thread.
class ProductTuner {
 public:
  // `library` may be null.
  ProductTuner(const Gpu& gpu, std::unique_ptr<CublasLt> library)
      : gpu_(gpu), library_(std::move(library)) {}

  // Chooses for each shape in `products` that has no choice yet. Overwrites their inputs and
  // results. Borrows the memory of the largest weight with a bf16 result, as bf16, and keeps that
  // of the largest quantised one. INTERNAL if a kernel of our own differs from the definition; one
  // of cuBLASLt's is just passed over.
  Status Tune(std::span<const Product> products);

  // INTERNAL if the shape has not been tuned.
  StatusOr<const ProductKernel*> Chosen(const ProductShape& shape) const;

 private:
  Status TuneShape(std::span<const Product> products, Bf16* spare_weight);

  const Gpu& gpu_;
  std::unique_ptr<CublasLt> library_;
  std::map<ProductShape, ProductKernel> chosen_;
  // Room for a quantised weight as bf16. Smaller ones stay, for the kernels that were chosen then.
  std::vector<Buffer> widened_;
  int64_t widened_elements_ = 0;
};

}  // namespace reprise::cuda
