// One GPU and its stream, with the CUDA runtime's handles as owning types and its errors as Status.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include "common/base/status.h"
#include "kernels/contract/tensor.h"
#include "kernels/cuda/runtime/queue.h"

namespace reprise {
class Backend;
}  // namespace reprise

namespace reprise::cuda {

// `action` completes "CUDA failed to".
Status ToStatus(cudaError_t error, std::string_view action);

template <auto kDestroy>
struct Destroyer {
  void operator()(auto* handle) const { kDestroy(handle); }
};
template <typename Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<kDestroy>>;

using Event = Owned<cudaEvent_t, cudaEventDestroy>;
using Graph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

// Thread-safe, but for Record. All work goes through one stream, so it happens in the order given.
class Gpu {
 public:
  static StatusOr<std::unique_ptr<Gpu>> Open(int device, bool hopper_kernels);

  const Queue& queue() const { return queue_; }
  const std::string& name() const { return name_; }
  int architecture() const { return architecture_; }  // 90 for sm_90.

  // Makes this the calling thread's GPU, which launches need. The other methods do it themselves.
  Status Select() const;

  StatusOr<int64_t> FreeBytes() const;
  StatusOr<Buffer> Allocate(int64_t bytes) const;  // Zero-filled.
  StatusOr<Buffer> AllocatePinned(int64_t bytes) const;
  StatusOr<Event> MakeEvent(bool timed) const;

  // Copies in either direction, after all earlier work, and waits.
  Status Copy(const void* source, void* target, int64_t bytes) const;
  Status Synchronize() const;

  // Makes a graph of what `launch` puts on the stream, without running it.
  StatusOr<Graph> Record(const std::function<Status()>& launch) const;

 private:
  Gpu() = default;

  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  Queue queue_;
  std::string name_;
  int architecture_ = 0;
  std::optional<int64_t> left_to_host_;  // Bytes, if the GPU's memory is the host's.
};

// Of a backend that MakeCudaBackend made.
const Gpu& GpuOf(const Backend& backend);

// The time between two timed events that have happened.
StatusOr<double> SecondsBetween(const Event& start, const Event& end);

}  // namespace reprise::cuda
