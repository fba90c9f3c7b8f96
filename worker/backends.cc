#include "worker/backends.h"

#include "kernels/cpu/cpu_backend.h"
#include "kernels/host/thread_ranks.h"

#ifdef REPRISE_HAS_CUDA
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/cuda_communicators.h"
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

StatusOr<std::unique_ptr<Backend>> MakeBackend(std::string_view device, int threads,
                                               [[maybe_unused]] int gpu) {
  ASSIGN_OR_RETURN(device, ResolveDevice(device));
#ifdef REPRISE_HAS_CUDA
  if (device == "cuda") return MakeCudaBackend({.device = gpu});
#endif
  return MakeCpuBackend({.threads = threads});
}

#ifdef REPRISE_HAS_CUDA

int CountGpus() { return CudaDeviceCount(); }

StatusOr<Connector> ConnectorBetweenThreads(bool on_gpu, bool share_gpu, int ranks) {
  if (!on_gpu) return HostThreadConnector(ranks);
  return share_gpu ? DeviceCopyConnector(ranks) : NcclThreadConnector(ranks);
}

std::optional<Fabric> FabricBetweenProcesses(bool on_gpu) {
  return on_gpu ? std::optional(NcclFabric()) : std::nullopt;
}

#else

int CountGpus() { return 0; }
StatusOr<Connector> ConnectorBetweenThreads(bool, bool, int ranks) {
  return HostThreadConnector(ranks);
}
std::optional<Fabric> FabricBetweenProcesses(bool) { return std::nullopt; }

#endif

}  // namespace reprise
