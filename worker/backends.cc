#include "worker/backends.h"

#include "kernels/cpu/cpu_backend.h"

#ifdef REPRISE_HAS_CUDA
#include "kernels/cuda/cuda_backend.h"
#endif

namespace reprise {
namespace {

Status FindGpu() {
#ifdef REPRISE_HAS_CUDA
  if (CudaDeviceCount() > 0) return OkStatus();
  return FailedPrecondition("--device is cuda, and no NVIDIA GPU and driver were found");
#else
  return FailedPrecondition("--device is cuda, and this build was made without CUDA");
#endif
}

}  // namespace

StatusOr<std::string_view> ResolveDevice(std::string_view device) {
  if (device == "cpu") return "cpu";
  if (device == "auto") return FindGpu().ok() ? "cuda" : "cpu";
  if (device != "cuda") {
    return InvalidArgument("--device is \"{}\", and must be auto, cpu or cuda", device);
  }
  RETURN_IF_ERROR(FindGpu());
  return "cuda";
}

StatusOr<std::unique_ptr<Backend>> MakeBackend(std::string_view device, int threads) {
  ASSIGN_OR_RETURN(device, ResolveDevice(device));
#ifdef REPRISE_HAS_CUDA
  if (device == "cuda") return MakeCudaBackend({.device = 0});
#endif
  return MakeCpuBackend({.threads = threads});
}

}  // namespace reprise
