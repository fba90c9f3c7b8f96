#include "kernels/cuda/backend/cuda_backend.h"

#include <algorithm>

#include "absl/synchronization/mutex.h"
#include "kernels/cuda/backend/cuda_copy_queue.h"
#include "kernels/cuda/backend/cuda_program.h"
#include "kernels/cuda/backend/cuda_weight.h"
#include "kernels/cuda/ops/attention/attention.h"

namespace reprise {
namespace cuda {
namespace {

// For graphs, for kernels' code, which loads on first use, and for the allocator's rounding.
constexpr int64_t kDriverBytes = int64_t{512} << 20;

class CudaBackend final : public Backend {
 public:
  CudaBackend(std::unique_ptr<Gpu> gpu, std::unique_ptr<CublasLt> library, bool graphs)
      : gpu_(std::move(gpu)), products_(*gpu_, std::move(library)), needs_{.graphs = graphs} {}

  const Gpu& gpu() const { return *gpu_; }

  std::string arithmetic() const override {
    return fmt::format("cuda/sm_{}", gpu_->architecture());
  }
  std::string description() const override { return gpu_->name(); }
  bool asynchronous() const override { return true; }

  StatusOr<int64_t> FreeBytes() const override { return gpu_->FreeBytes(); }

  int64_t ProgramBytes(const ProgramSpec& spec) const override {
    const absl::MutexLock lock(&mutex_);
    return CudaProgramBytes(*gpu_, spec, needs_) + tuning_bytes_ + kDriverBytes;
  }

  StatusOr<Buffer> Allocate(int64_t bytes) override { return gpu_->Allocate(bytes); }

  StatusOr<std::unique_ptr<Weight>> MakeWeight(WeightSpec spec) override {
    if (const absl::MutexLock lock(&mutex_); spec.fp8_inputs) {
      needs_.widest_fp8_inputs = std::max(needs_.widest_fp8_inputs, spec.inputs);
    } else if (spec.use != WeightUse::kVocabulary) {
      const int64_t copies = spec.format == WeightFormat::kBf16 ? 1 : 2;
      tuning_bytes_ =
          std::max<int64_t>(tuning_bytes_, copies * spec.outputs * spec.inputs * sizeof(Bf16));
    }
    return CudaWeight::Make(*gpu_, stager_, std::move(spec));
  }

  Status CopyToDevice(std::span<const std::byte> host, void* device) override {
    return gpu_->Copy(host.data(), device, std::ssize(host));
  }
  Status CopyToHost(const void* device, std::span<std::byte> host) override {
    return gpu_->Copy(device, host.data(), std::ssize(host));
  }

  StatusOr<Buffer> AllocatePinned(int64_t bytes) override { return gpu_->AllocatePinned(bytes); }
  StatusOr<std::unique_ptr<CopyQueue>> MakeCopyQueue(CopyDirection direction) override {
    return MakeCudaCopyQueue(*gpu_, direction);
  }

  int KvIndex(const KvLayout& layout, KvPart part, int slot, int dim) const override {
    return KvElementIndex(layout, part, slot, dim);
  }

  StatusOr<std::unique_ptr<Program>> Compile(const ProgramSpec& spec,
                                             ForwardPass forward) override {
    absl::ReleasableMutexLock lock(&mutex_);
    const ProgramNeeds needs = needs_;
    lock.Release();
    return CompileCudaProgram(*gpu_, products_, spec, std::move(forward), needs);
  }

 private:
  const std::unique_ptr<Gpu> gpu_;
  Stager stager_{*gpu_};
  ProductTuner products_;
  mutable absl::Mutex mutex_;
  ProgramNeeds needs_ ABSL_GUARDED_BY(mutex_);
  int64_t tuning_bytes_ ABSL_GUARDED_BY(mutex_) = 0;  // What ProductTuner::Tune takes.
};

}  // namespace

const Gpu& GpuOf(const Backend& backend) { return dynamic_cast<const CudaBackend&>(backend).gpu(); }

}  // namespace cuda

StatusOr<int> CudaDeviceCount() {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaSuccess) return count;
  if (error == cudaErrorNoDevice) return 0;
  // No driver and too old a driver are one error. Only the version tells them apart.
  int version = 0;
  if (error == cudaErrorInsufficientDriver && cudaDriverGetVersion(&version) == cudaSuccess &&
      version == 0) {
    return 0;
  }
  return FailedPrecondition("the CUDA driver fails with {}: {}", cudaGetErrorName(error),
                            cudaGetErrorString(error));
}

StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(const CudaBackendOptions& options) {
  ASSIGN_OR_RETURN(auto gpu, cuda::Gpu::Open(options.device, options.hopper_kernels));
  std::unique_ptr<cuda::CublasLt> library;
  if (options.cublaslt) {
    ASSIGN_OR_RETURN(library, cuda::CublasLt::Open(*gpu));
  }
  return std::make_unique<cuda::CudaBackend>(std::move(gpu), std::move(library), options.graphs);
}

}  // namespace reprise
