// The one place that knows which backends this build has.
#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "kernels/contract/backend.h"

namespace reprise {

// Turns --device into "cpu" or "cuda". Asking for CUDA where there is none is FAILED_PRECONDITION.
// So is "auto" where the driver fails: it takes the CPU only where there is no GPU.
StatusOr<std::string_view> ResolveDevice(std::string_view device);

// `device` is auto, cpu or cuda. `threads` is for the CPU: 0 takes every core. `gpu` and `graphs`
// are for CUDA.
StatusOr<std::unique_ptr<Backend>> MakeBackend(std::string_view device, int threads = 0,
                                               int gpu = 0, bool graphs = true);

// Those that this process and this build can use.
StatusOr<int> CountGpus();

// How ranks on such backends reach each other. `on_gpu` needs CountGpus() above 0.
StatusOr<Connector> ConnectorBetweenThreads(bool on_gpu, bool share_gpu, int ranks);
std::optional<Fabric> FabricBetweenProcesses(bool on_gpu);

}  // namespace reprise
