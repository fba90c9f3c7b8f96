#include "kernels/cuda/ops/dense/cublaslt.h"

#include "kernels/cuda/runtime/shared_library.h"

namespace reprise::cuda {
namespace {

constexpr size_t kWorkspaceBytes = 32 << 20;

struct Functions {
  Functions() {
    SharedLibrary library(fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR));
    library.Find(create, "cublasLtCreate");
    library.Find(destroy, "cublasLtDestroy");
    library.Find(get_status_string, "cublasLtGetStatusString");
    library.Find(matmul, "cublasLtMatmul");
    library.Find(matmul_algo_get_heuristic, "cublasLtMatmulAlgoGetHeuristic");
    library.Find(matmul_desc_create, "cublasLtMatmulDescCreate");
    library.Find(matmul_desc_destroy, "cublasLtMatmulDescDestroy");
    library.Find(matmul_desc_set_attribute, "cublasLtMatmulDescSetAttribute");
    library.Find(matmul_preference_create, "cublasLtMatmulPreferenceCreate");
    library.Find(matmul_preference_destroy, "cublasLtMatmulPreferenceDestroy");
    library.Find(matmul_preference_set_attribute, "cublasLtMatmulPreferenceSetAttribute");
    library.Find(matrix_layout_create, "cublasLtMatrixLayoutCreate");
    library.Find(matrix_layout_destroy, "cublasLtMatrixLayoutDestroy");
    library.Find(matrix_layout_set_attribute, "cublasLtMatrixLayoutSetAttribute");
    status = library.status();
  }

  Status status;
  decltype(&cublasLtCreate) create = nullptr;
  decltype(&cublasLtDestroy) destroy = nullptr;
  decltype(&cublasLtGetStatusString) get_status_string = nullptr;
  decltype(&cublasLtMatmul) matmul = nullptr;
  decltype(&cublasLtMatmulAlgoGetHeuristic) matmul_algo_get_heuristic = nullptr;
  decltype(&cublasLtMatmulDescCreate) matmul_desc_create = nullptr;
  decltype(&cublasLtMatmulDescDestroy) matmul_desc_destroy = nullptr;
  decltype(&cublasLtMatmulDescSetAttribute) matmul_desc_set_attribute = nullptr;
  decltype(&cublasLtMatmulPreferenceCreate) matmul_preference_create = nullptr;
  decltype(&cublasLtMatmulPreferenceDestroy) matmul_preference_destroy = nullptr;
  decltype(&cublasLtMatmulPreferenceSetAttribute) matmul_preference_set_attribute = nullptr;
  decltype(&cublasLtMatrixLayoutCreate) matrix_layout_create = nullptr;
  decltype(&cublasLtMatrixLayoutDestroy) matrix_layout_destroy = nullptr;
  decltype(&cublasLtMatrixLayoutSetAttribute) matrix_layout_set_attribute = nullptr;
};

const Functions& Library() {
  static const Functions kFunctions;
  return kFunctions;
}

template <auto kFunction, typename Handle>
void Destroy(Handle handle) {
  (Library().*kFunction)(handle);
}
template <typename Handle, auto kFunction>
using OwnedBy = Owned<Handle, Destroy<kFunction, Handle>>;

using Layout = OwnedBy<cublasLtMatrixLayout_t, &Functions::matrix_layout_destroy>;

// A row-major matrix is cuBLASLt's column-major transpose. Each slice is one matrix of a batch.
// A failure leaves a null or incomplete description, for which no algorithm is found or admitted.
Layout MakeLayout(cudaDataType type, int rows, int columns, int row_stride, int32_t slices,
                  int64_t slice_stride) {
  cublasLtMatrixLayout_t layout = nullptr;
  Library().matrix_layout_create(&layout, type, columns, rows, row_stride);
  if (slices > 1) {
    Library().matrix_layout_set_attribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &slices,
                                          sizeof slices);
    Library().matrix_layout_set_attribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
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
    Library().matmul_desc_create(&made, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    operation.reset(made);
    const cublasOperation_t transpose = CUBLAS_OP_T;
    Library().matmul_desc_set_attribute(made, CUBLASLT_MATMUL_DESC_TRANSA, &transpose,
                                        sizeof transpose);
  }

  OwnedBy<cublasLtMatmulDesc_t, &Functions::matmul_desc_destroy> operation;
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
  Library().matmul_preference_create(&preference);
  const OwnedBy<cublasLtMatmulPreference_t, &Functions::matmul_preference_destroy> owner(
      preference);
  const uint32_t no_reduction = 0;
  Library().matmul_preference_set_attribute(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                            &no_reduction, sizeof no_reduction);
  Library().matmul_preference_set_attribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                            &kWorkspaceBytes, sizeof kWorkspaceBytes);
  std::vector<cublasLtMatmulHeuristicResult_t> algorithms(most);
  int found = 0;
  Library().matmul_algo_get_heuristic(handle, problem.operation.get(), problem.weight.get(),
                                      problem.x.get(), problem.out.get(), problem.out.get(),
                                      preference, most, algorithms.data(), &found);
  algorithms.resize(found);
  return algorithms;
}

}  // namespace

StatusOr<std::unique_ptr<CublasLt>> CublasLt::Open(const Gpu& gpu) {
  RETURN_IF_ERROR(Library().status);
  std::unique_ptr<CublasLt> library(new CublasLt(gpu.queue()));
  ASSIGN_OR_RETURN(library->workspace_, gpu.Allocate(kWorkspaceBytes));
  if (const cublasStatus_t status = Library().create(&library->handle_)) {
    return Internal("cuBLASLt failed to start: {}", Library().get_status_string(status));
  }
  return library;
}

CublasLt::~CublasLt() {
  if (handle_ != nullptr) Library().destroy(handle_);
}

std::vector<ProductKernel> CublasLt::Kernels(const ProductShape& shape, int most) const {
  std::vector<ProductKernel> kernels;
  if (!shape.ordinary() || !HasEqualSlices(shape)) return kernels;
  const auto problem = std::make_shared<const Problem>(shape);
  const bool gated = shape.result == ProductResult::kGated;
  for (const auto& found : UnsplitAlgorithms(handle_, *problem, most)) {
    const auto launch = [this, problem, gated, algorithm = found.algo](const Product& product) {
      const float one = 1;
      const float zero = 0;
      void* out = gated ? product.scratch : product.out;
      if (const cublasStatus_t status = Library().matmul(
              handle_, problem->operation.get(), &one, product.weight, problem->weight.get(),
              product.x, problem->x.get(), &zero, out, problem->out.get(), out, problem->out.get(),
              &algorithm, workspace_.get(), kWorkspaceBytes, queue_.stream)) {
        return Internal("cuBLASLt failed to multiply: {}", Library().get_status_string(status));
      }
      return gated ? ToStatus(LaunchGate(queue_, product), "launch the activation") : OkStatus();
    };
    kernels.push_back(
        {fmt::format("cuBLASLt {}", kernels.size()), DefiningKernel(queue_, shape).result, launch});
  }
  return kernels;
}

}  // namespace reprise::cuda
