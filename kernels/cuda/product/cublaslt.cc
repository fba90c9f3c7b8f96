#include "kernels/cuda/product/cublaslt.h"

namespace reprise::cuda {
namespace {

constexpr size_t kWorkspaceBytes = 32 << 20;

using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

// A row-major matrix is cuBLASLt's column-major transpose. Each slice is one matrix of a batch.
// A failure leaves a null or incomplete description, for which no algorithm is found or admitted.
Layout MakeLayout(cudaDataType type, int rows, int columns, int row_stride, int32_t slices,
                  int64_t slice_stride) {
  cublasLtMatrixLayout_t layout = nullptr;
  cublasLtMatrixLayoutCreate(&layout, type, columns, rows, row_stride);
  if (slices > 1) {
    cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &slices,
                                     sizeof slices);
    cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                     &slice_stride, sizeof slice_stride);
  }
  return Layout(layout);
}

struct Problem {
  explicit Problem(const ProductShape& shape) {
    const int width = shape.inputs / shape.slices;
    weight = MakeLayout(CUDA_R_16BF, shape.outputs, width, shape.inputs, shape.slices, width);
    x = MakeLayout(CUDA_R_16BF, shape.rows, width, shape.inputs, shape.slices, width);
    out =
        MakeLayout(shape.result == ProductResult::kFloat ? CUDA_R_32F : CUDA_R_16BF, shape.rows,
                   shape.outputs, shape.outputs, shape.slices, int64_t{shape.rows} * shape.outputs);
    cublasLtMatmulDesc_t made = nullptr;
    cublasLtMatmulDescCreate(&made, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    operation.reset(made);
    const cublasOperation_t transpose = CUBLAS_OP_T;
    cublasLtMatmulDescSetAttribute(made, CUBLASLT_MATMUL_DESC_TRANSA, &transpose, sizeof transpose);
  }

  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation;
  Layout weight;
  Layout x;
  Layout out;
};

bool HasEqualSlices(const ProductShape& shape) {
  for (int slice = 0; slice < shape.slices; ++slice) {
    if (shape.slice_ends[slice] * shape.slices != shape.inputs * (slice + 1)) return false;
  }
  return shape.inputs > 0;
}

std::vector<cublasLtMatmulHeuristicResult_t> UnsplitAlgorithms(cublasLtHandle_t handle,
                                                               const Problem& problem, int most) {
  cublasLtMatmulPreference_t preference = nullptr;
  cublasLtMatmulPreferenceCreate(&preference);
  const Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> owner(preference);
  const uint32_t no_reduction = 0;
  cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                       &no_reduction, sizeof no_reduction);
  cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                       &kWorkspaceBytes, sizeof kWorkspaceBytes);
  std::vector<cublasLtMatmulHeuristicResult_t> algorithms(most);
  int found = 0;
  cublasLtMatmulAlgoGetHeuristic(handle, problem.operation.get(), problem.weight.get(),
                                 problem.x.get(), problem.out.get(), problem.out.get(), preference,
                                 most, algorithms.data(), &found);
  algorithms.resize(found);
  return algorithms;
}

}  // namespace

StatusOr<std::unique_ptr<CublasLt>> CublasLt::Open(const Gpu& gpu) {
  std::unique_ptr<CublasLt> library(new CublasLt(gpu.queue()));
  ASSIGN_OR_RETURN(library->workspace_, gpu.Allocate(kWorkspaceBytes));
  cublasLtHandle_t handle = nullptr;
  if (const cublasStatus_t status = cublasLtCreate(&handle)) {
    return Internal("cuBLASLt failed to start: {}", cublasLtGetStatusString(status));
  }
  library->handle_.reset(handle);
  return library;
}

std::vector<ProductKernel> CublasLt::Kernels(const ProductShape& shape, int most) const {
  std::vector<ProductKernel> kernels;
  if (!shape.ordinary() || !HasEqualSlices(shape)) return kernels;
  const auto problem = std::make_shared<const Problem>(shape);
  const bool gated = shape.result == ProductResult::kGated;
  for (const auto& found : UnsplitAlgorithms(handle_.get(), *problem, most)) {
    const auto launch = [this, problem, gated, algorithm = found.algo](const Product& product) {
      const float one = 1;
      const float zero = 0;
      void* out = gated ? product.scratch : product.out;
      if (const cublasStatus_t status = cublasLtMatmul(
              handle_.get(), problem->operation.get(), &one, product.weight, problem->weight.get(),
              product.x, problem->x.get(), &zero, out, problem->out.get(), out, problem->out.get(),
              &algorithm, workspace_.get(), kWorkspaceBytes, queue_.stream)) {
        return Internal("cuBLASLt failed to multiply: {}", cublasLtGetStatusString(status));
      }
      return gated ? ToStatus(LaunchGate(queue_, product), "launch the activation") : OkStatus();
    };
    kernels.push_back(
        {fmt::format("cuBLASLt {}", kernels.size()), DefiningKernel(queue_, shape).result, launch});
  }
  return kernels;
}

}  // namespace reprise::cuda
