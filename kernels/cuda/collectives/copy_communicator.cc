#include <atomic>
#include <thread>

#include "absl/time/clock.h"
#include "kernels/cuda/collectives/cuda_communicators.h"
#include "kernels/cuda/collectives/device_copy.h"
#include "kernels/cuda/runtime/gpu.h"
#include "kernels/host/thread_ranks.h"

namespace reprise {
namespace {

// What the ranks have in common. The first to connect allocates it.
class CopyGroup {
 public:
  explicit CopyGroup(int ranks) : meeting_(ranks) {}

  Status Prepare(const cuda::Gpu& gpu) {
    const absl::MutexLock lock(&preparing_);
    if (give_up_ != nullptr) return OkStatus();
    ASSIGN_OR_RETURN(arrivals_, gpu.Allocate(cuda::kDeviceCopyBlocks * sizeof(unsigned)));
    RETURN_IF_ERROR(gpu.Synchronize());  // The other ranks' streams must find it zeroed.
    RETURN_IF_ERROR(cuda::ToStatus(cuda::LoadDeviceCopy(), "load a kernel"));
    ASSIGN_OR_RETURN(give_up_, gpu.AllocatePinned(sizeof(int)));
    *give_up() = 0;
    return OkStatus();
  }

  Meeting& meeting() { return meeting_; }
  unsigned* arrivals() const { return DataOf<unsigned>(arrivals_); }
  int* give_up() const { return DataOf<int>(give_up_); }

 private:
  Meeting meeting_;
  absl::Mutex preparing_;
  Buffer arrivals_;
  Buffer give_up_;
};

class CopyCommunicator final : public Communicator {
 public:
  CopyCommunicator(int rank, int ranks, const cuda::Gpu& gpu, std::shared_ptr<CopyGroup> group,
                   Alarm& alarm)
      : Communicator(rank, ranks),
        gpu_(gpu),
        group_(std::move(group)),
        alarm_(alarm),
        watcher_([this](const std::stop_token& stop) { Watch(stop); }) {}

  // The meeting tells each rank the others' addresses. It also keeps a rank from loading a kernel,
  // which can wait for the whole GPU, until every rank has launched this one.
  void Run(const Transfer& transfer) override {
    group_->meeting().Attend(rank(), transfer, alarm_, [&](std::span<const Transfer> by_rank) {
      cuda::DeviceCopy copy = {.ranks = ranks(),
                               .bytes = transfer.bytes,
                               .arrivals = group_->arrivals(),
                               .give_up = group_->give_up()};
      for (int peer = 0; peer < ranks(); ++peer) {
        copy.sources[peer] = by_rank[peer].To(rank());
        copy.targets[peer] = transfer.From(peer);
      }
      alarm_.Raise(cuda::ToStatus(cuda::LaunchDeviceCopy(gpu_.queue(), copy), "launch a copy"));
    });
  }

 private:
  void Watch(const std::stop_token& stop) {
    while (!stop.stop_requested() && alarm_.status().ok()) absl::SleepFor(kAlarmInterval);
    if (!alarm_.status().ok()) std::atomic_ref(*group_->give_up()) = 1;
  }

  const cuda::Gpu& gpu_;
  const std::shared_ptr<CopyGroup> group_;
  Alarm& alarm_;
  std::jthread watcher_;
};

}  // namespace

Connector DeviceCopyConnector(int ranks) {
  REPRISE_CHECK(ranks <= cuda::kMaxCopyRanks);
  return [ranks, group = std::make_shared<CopyGroup>(ranks)](
             Backend& backend, int rank, Alarm& alarm) -> StatusOr<std::unique_ptr<Communicator>> {
    const cuda::Gpu& gpu = cuda::GpuOf(backend);
    RETURN_IF_ERROR(group->Prepare(gpu));
    return std::make_unique<CopyCommunicator>(rank, ranks, gpu, group, alarm);
  };
}

}  // namespace reprise
