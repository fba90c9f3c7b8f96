#include "kernels/cuda/runtime/gpu.h"

#include <algorithm>

#include "common/base/log.h"
#include "kernels/cuda/runtime/loaded_code.h"
#include "kernels/host/machine.h"

namespace reprise::cuda {

Status ToStatus(cudaError_t error, std::string_view action) {
  if (error == cudaSuccess) return OkStatus();
  cudaGetLastError();  // Or cuBLASLt would report it again, as its own.
  const ErrorFactory& make = error == cudaErrorMemoryAllocation ? ResourceExhausted : Internal;
  return make("CUDA failed to {}: {}", action, cudaGetErrorString(error));
}

StatusOr<std::unique_ptr<Gpu>> Gpu::Open(int device, bool hopper_kernels) {
  cudaDeviceProp properties;
  if (const cudaError_t error = cudaGetDeviceProperties(&properties, device)) {
    return FailedPrecondition("GPU {} cannot be used: {}", device, cudaGetErrorString(error));
  }
  std::unique_ptr<Gpu> gpu(new Gpu);
  gpu->name_ = properties.name;
  gpu->architecture_ = 10 * properties.major + properties.minor;
  if (gpu->architecture_ < 80) {
    return FailedPrecondition("GPU {} ({}) is sm_{}, and bf16 tensor cores need sm_80 or later",
                              device, gpu->name_, gpu->architecture_);
  }
  gpu->queue_.device = device;
  RETURN_IF_ERROR(gpu->Select());
  int compiled = 0;
  RETURN_IF_ERROR(ToStatus(CompiledArchitecture(compiled), "load its kernels"));
  if (gpu->architecture_ >= 90 && compiled < 90) {
    LogWarning("this build has only slower code for the GPU; see REPRISE_CUDA_ARCHITECTURES",
               {{"gpu", gpu->name_}, {"architecture", gpu->architecture_}});
  }
  const auto shared_bytes = static_cast<int>(properties.sharedMemPerBlockOptin);
  gpu->queue_ = {.device = device,
                 .multiprocessors = properties.multiProcessorCount,
                 .max_shared_bytes = hopper_kernels ? shared_bytes : kLeastSharedBytes,
                 .l2_bytes = properties.l2CacheSize,
                 // Code for older GPUs lacks the waits that make overlapping safe.
                 .overlaps = compiled >= 90,
                 .hopper = hopper_kernels && gpu->architecture_ == 90 && compiled == 90};
  if (properties.integrated != 0) {
    constexpr int kHostsShare = 8;
    gpu->left_to_host_ = static_cast<int64_t>(properties.totalGlobalMem) / kHostsShare;
  }
  RETURN_IF_ERROR(ToStatus(cudaStreamCreateWithFlags(&gpu->queue_.stream, cudaStreamNonBlocking),
                           "create a stream"));
  gpu->stream_.reset(gpu->queue_.stream);
  return gpu;
}

Status Gpu::Select() const { return ToStatus(cudaSetDevice(queue_.device), "select the GPU"); }

StatusOr<int64_t> Gpu::FreeBytes() const {
  // CUDA would count the host's file cache as used, and all the rest as the GPU's to take.
  if (left_to_host_) {
    ASSIGN_OR_RETURN(const int64_t free, FreeHostBytes());
    return std::max<int64_t>(free - *left_to_host_, 0);
  }
  RETURN_IF_ERROR(Select());
  size_t free = 0;
  size_t total = 0;
  RETURN_IF_ERROR(ToStatus(cudaMemGetInfo(&free, &total), "measure free memory"));
  return static_cast<int64_t>(free);
}

StatusOr<Buffer> Gpu::Allocate(int64_t bytes) const {
  ASSIGN_OR_RETURN(const int64_t free, FreeBytes());
  if (bytes > free) {
    return ResourceExhausted("{} bytes do not fit on GPU {}, which has {} free", bytes,
                             queue_.device, free);
  }
  bytes = std::max<int64_t>(bytes, 1);
  void* memory = nullptr;
  RETURN_IF_ERROR(ToStatus(cudaMalloc(&memory, bytes),
                           fmt::format("allocate {} bytes on GPU {}", bytes, queue_.device)));
  Buffer buffer(static_cast<std::byte*>(memory), Destroyer<cudaFree>());
  RETURN_IF_ERROR(ToStatus(cudaMemsetAsync(memory, 0, bytes, queue_.stream), "clear memory"));
  return buffer;
}

StatusOr<Buffer> Gpu::AllocatePinned(int64_t bytes) const {
  RETURN_IF_ERROR(Select());
  void* memory = nullptr;
  RETURN_IF_ERROR(ToStatus(cudaMallocHost(&memory, std::max<int64_t>(bytes, 1)),
                           fmt::format("pin {} bytes of host memory", bytes)));
  return Buffer(static_cast<std::byte*>(memory), Destroyer<cudaFreeHost>());
}

StatusOr<Event> Gpu::MakeEvent(bool timed) const {
  RETURN_IF_ERROR(Select());
  cudaEvent_t event = nullptr;
  RETURN_IF_ERROR(
      ToStatus(cudaEventCreateWithFlags(&event, timed ? cudaEventDefault : cudaEventDisableTiming),
               "create an event"));
  return Event(event);
}

Status Gpu::Copy(const void* source, void* target, int64_t bytes) const {
  RETURN_IF_ERROR(Select());
  RETURN_IF_ERROR(
      ToStatus(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, queue_.stream), "copy"));
  return Synchronize();
}

Status Gpu::Synchronize() const {
  return ToStatus(cudaStreamSynchronize(queue_.stream), "finish its work");
}

StatusOr<Graph> Gpu::Record(const std::function<Status()>& launch) const {
  RETURN_IF_ERROR(Select());
  RETURN_IF_ERROR(ToStatus(cudaStreamBeginCapture(queue_.stream, cudaStreamCaptureModeThreadLocal),
                           "begin a graph"));
  const Status launched = launch();
  cudaGraph_t recorded = nullptr;
  const cudaError_t ended = cudaStreamEndCapture(queue_.stream, &recorded);
  const Owned<cudaGraph_t, cudaGraphDestroy> owner(recorded);
  RETURN_IF_ERROR(launched);
  RETURN_IF_ERROR(ToStatus(ended, "record a graph"));
  cudaGraphExec_t executable = nullptr;
  RETURN_IF_ERROR(ToStatus(cudaGraphInstantiate(&executable, recorded), "instantiate a graph"));
  Graph graph(executable);
  RETURN_IF_ERROR(ToStatus(cudaGraphUpload(executable, queue_.stream), "upload a graph"));
  return graph;
}

StatusOr<double> SecondsBetween(const Event& start, const Event& end) {
  float milliseconds = 0;
  RETURN_IF_ERROR(
      ToStatus(cudaEventElapsedTime(&milliseconds, start.get(), end.get()), "read a timer"));
  return milliseconds / 1e3;
}

}  // namespace reprise::cuda
