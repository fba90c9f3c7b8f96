#include "worker/app/backends.h"

#include "kernels/cpu/cpu_backend.h"
#include "kernels/host/thread_ranks.h"

#ifdef REPRISE_HAS_CUDA
#include "kernels/cuda/backend/cuda_backend.h"
#include "kernels/cuda/collectives/cuda_communicators.h"
#endif

namespace reprise {
namespace {

#ifdef REPRISE_HAS_CUDA
constexpr std::string_view kWhyNoGpu = "no NVIDIA GPU and driver were found";
#else
constexpr std::string_view kWhyNoGpu = "this build was made without CUDA";
#endif

}  // namespace

StatusOr<std::string_view> ResolveDevice(std::string_view device) {
  if (device == "cpu") return "cpu";
  if (device != "auto" && device != "cuda") {
    return InvalidArgument("--device is \"{}\", and must be auto, cpu or cuda", device);
  }
  const StatusOr<int> gpus = CountGpus();
  if (!gpus.ok()) {
    return FailedPrecondition("{}; mend it, or give --device cpu", MessageOf(gpus.status()));
  }
  if (*gpus > 0) return "cuda";
  if (device == "auto") return "cpu";
  return FailedPrecondition("--device is cuda, and {}", kWhyNoGpu);
}

StatusOr<std::unique_ptr<Backend>> MakeBackend(std::string_view device, int threads,
                                               [[maybe_unused]] int gpu,
                                               [[maybe_unused]] bool graphs) {
  ASSIGN_OR_RETURN(device, ResolveDevice(device));
#ifdef REPRISE_HAS_CUDA
  if (device == "cuda") return MakeCudaBackend({.device = gpu, .graphs = graphs});
#endif
  return MakeCpuBackend({.threads = threads});
}

#ifdef REPRISE_HAS_CUDA

StatusOr<int> CountGpus() { return CudaDeviceCount(); }

StatusOr<Connector> ConnectorBetweenThreads(bool on_gpu, bool share_gpu, int ranks) {
  if (!on_gpu) return HostThreadConnector(ranks);
  return share_gpu ? DeviceCopyConnector(ranks) : NcclThreadConnector(ranks);
}

std::optional<Fabric> FabricBetweenProcesses(bool on_gpu) {
  return on_gpu ? std::optional(NcclFabric()) : std::nullopt;
}

#else

StatusOr<int> CountGpus() { return 0; }
StatusOr<Connector> ConnectorBetweenThreads(bool, bool, int ranks) {
  return HostThreadConnector(ranks);
}
std::optional<Fabric> FabricBetweenProcesses(bool) { return std::nullopt; }

#endif

}  // namespace reprise
