#include "kernels/cuda/collectives/cuda_communicators.h"

#if __has_include(<nccl.h>)

#include "kernels/cuda/collectives/nccl_session.h"
#include "kernels/cuda/runtime/gpu.h"
#include "kernels/host/thread_ranks.h"

namespace reprise {
namespace {

class NcclCommunicator final : public Communicator {
 public:
  // `meeting` is null where the ranks are processes.
  NcclCommunicator(int rank, int ranks, std::shared_ptr<Meeting> meeting, Alarm& alarm)
      : Communicator(rank, ranks), meeting_(std::move(meeting)), alarm_(alarm) {}

  Status Connect(std::string_view ticket, const cuda::Gpu& gpu) {
    constexpr int64_t kBlockBytes = 256;
    const int64_t all_bytes = ranks() * kBlockBytes;
    ASSIGN_OR_RETURN(const Buffer memory, gpu.Allocate(2 * all_bytes));
    ASSIGN_OR_RETURN(session_,
                     cuda::NcclSession::Start(ticket, rank(), ranks(), gpu.queue(), alarm_));

    // NCCL opens its channels on first use. That should fail now, if it will, and not in a graph.
    for (const int64_t send_stride : {int64_t{0}, kBlockBytes}) {
      Run({kBlockBytes, memory.get(), send_stride, memory.get() + all_bytes, kBlockBytes});
    }
    RETURN_IF_ERROR(gpu.Synchronize());
    return alarm_.status();
  }

  void Run(const Transfer& transfer) override {
    const auto launch = [&](auto...) { session_->Enqueue(transfer); };
    if (meeting_ == nullptr) return launch();
    // An allocation, or the loading of a kernel, can wait for the process's other GPUs. It would
    // wait for ever if one of them had begun a transfer that this rank has yet to launch.
    meeting_->Attend(rank(), transfer, alarm_, launch);
  }

 private:
  const std::shared_ptr<Meeting> meeting_;
  Alarm& alarm_;
  std::unique_ptr<cuda::NcclSession> session_;
};

Connector ConnectorOf(std::string ticket, int ranks, std::shared_ptr<Meeting> meeting) {
  return [ticket = std::move(ticket), ranks, meeting = std::move(meeting)](
             Backend& backend, int rank, Alarm& alarm) -> StatusOr<std::unique_ptr<Communicator>> {
    auto communicator = std::make_unique<NcclCommunicator>(rank, ranks, meeting, alarm);
    RETURN_IF_ERROR(communicator->Connect(ticket, cuda::GpuOf(backend)));
    return communicator;
  };
}

}  // namespace

StatusOr<Connector> NcclThreadConnector(int ranks) {
  ASSIGN_OR_RETURN(std::string ticket, cuda::MakeNcclTicket());
  return ConnectorOf(std::move(ticket), ranks, std::make_shared<Meeting>(ranks));
}

Fabric NcclFabric() {
  return {cuda::MakeNcclTicket,
          [](std::string ticket, int ranks) { return ConnectorOf(std::move(ticket), ranks, {}); }};
}

}  // namespace reprise

#else

namespace reprise {
namespace {

Status NoNccl() {
  return FailedPrecondition("several GPUs need NCCL, and this build was made without nccl.h");
}

}  // namespace

StatusOr<Connector> NcclThreadConnector(int) { return NoNccl(); }

Fabric NcclFabric() {
  return {NoNccl, [](const std::string&, int) { return [](auto&&...) { return NoNccl(); }; }};
}

}  // namespace reprise

#endif
