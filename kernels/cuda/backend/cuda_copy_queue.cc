#include "kernels/cuda/backend/cuda_copy_queue.h"

#include <algorithm>
#include <deque>
#include <utility>

namespace reprise::cuda {
namespace {

class CudaCopyQueue final : public CopyQueue {
 public:
  CudaCopyQueue(const Gpu& gpu, CopyDirection direction)
      : gpu_(gpu), to_device_(direction == CopyDirection::kToDevice) {}

  ~CudaCopyQueue() override {
    if (stream_) cudaStreamSynchronize(stream_.get());
  }

  Status Open() {
    ASSIGN_OR_RETURN(steps_ended_, gpu_.MakeEvent(/*timed=*/false));
    cudaStream_t stream = nullptr;
    RETURN_IF_ERROR(
        ToStatus(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream"));
    stream_.reset(stream);
    return ToStatus(cudaDeviceGetAttribute(&max_stride_, cudaDevAttrMaxPitch, gpu_.queue().device),
                    "describe the GPU");
  }

  Status Start(std::span<const StridedCopy> batch) override {
    ASSIGN_OR_RETURN(Event ended, gpu_.MakeEvent(/*timed=*/false));
    if (to_device_) {
      RETURN_IF_ERROR(
          ToStatus(cudaEventRecord(steps_ended_.get(), gpu_.queue().stream), "mark a step's end"));
      RETURN_IF_ERROR(
          ToStatus(cudaStreamWaitEvent(stream_.get(), steps_ended_.get()), "order a copy"));
    }
    for (const StridedCopy& copy : batch) RETURN_IF_ERROR(ToStatus(Enqueue(copy), "start a copy"));
    RETURN_IF_ERROR(ToStatus(cudaEventRecord(ended.get(), stream_.get()), "mark a copy's end"));
    running_.push_back(std::move(ended));
    return OkStatus();
  }

  StatusOr<int64_t> CountFinished() override {
    for (; !running_.empty(); running_.pop_front(), ++finished_) {
      const cudaError_t state = cudaEventQuery(running_.front().get());
      if (state == cudaErrorNotReady) break;
      RETURN_IF_ERROR(ToStatus(state, "copy"));
    }
    return finished_;
  }

 private:
  struct Side {
    std::byte* data;
    int64_t stride;
  };

  cudaError_t Enqueue(const StridedCopy& copy) const {
    Side to = {copy.host, copy.host_stride};
    Side from = {copy.device, copy.device_stride};
    if (to_device_) std::swap(to, from);
    if (copy.rows > 1 && std::max(to.stride, from.stride) <= max_stride_) {
      return cudaMemcpy2DAsync(to.data, to.stride, from.data, from.stride, copy.row_bytes,
                               copy.rows, cudaMemcpyDefault, stream_.get());
    }
    cudaError_t error = cudaSuccess;
    for (int row = 0; row < copy.rows && error == cudaSuccess; ++row) {
      error = cudaMemcpyAsync(to.data + row * to.stride, from.data + row * from.stride,
                              copy.row_bytes, cudaMemcpyDefault, stream_.get());
    }
    return error;
  }

  const Gpu& gpu_;
  const bool to_device_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  int max_stride_ = 0;
  Event steps_ended_;
  std::deque<Event> running_;  // The end of each unfinished batch.
  int64_t finished_ = 0;
};

}  // namespace

StatusOr<std::unique_ptr<CopyQueue>> MakeCudaCopyQueue(const Gpu& gpu, CopyDirection direction) {
  auto queue = std::make_unique<CudaCopyQueue>(gpu, direction);
  RETURN_IF_ERROR(queue->Open());
  return queue;
}

}  // namespace reprise::cuda
