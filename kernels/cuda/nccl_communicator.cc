#include "kernels/cuda/cuda_communicators.h"

#if __has_include(<nccl.h>)

#include <nccl.h>

#include <atomic>
#include <cstring>
#include <filesystem>
#include <mutex>
#include <thread>

#include "absl/time/clock.h"
#include "kernels/cuda/gpu.h"
#include "kernels/cuda/shared_library.h"
#include "kernels/cuda/shared_memory_hint.h"
#include "kernels/host/thread_ranks.h"

namespace reprise {
namespace {

// The largest number if it cannot be found out.
uintmax_t SharedMemoryCapacity() {
  std::error_code error;
  return std::filesystem::space("/dev/shm", error).capacity;
}

// No reduction is among these, for the order of NCCL's sums follows the size of the message.
struct Nccl {
  static const StatusOr<Nccl>& Get();

  Status Check(ncclResult_t result, std::string_view action) const {
    if (result == ncclSuccess) return OkStatus();
    return Unavailable("NCCL failed to {}: {}.{} {}", action, error_string(result),
                       result == ncclSystemError ? SharedMemoryHint(SharedMemoryCapacity()) : "",
                       last_error(nullptr));
  }

  decltype(&ncclGetUniqueId) get_unique_id;
  decltype(&ncclCommInitRank) init_rank;
  decltype(&ncclCommAbort) abort;
  decltype(&ncclCommGetAsyncError) async_error;
  decltype(&ncclGetErrorString) error_string;
  decltype(&ncclGetLastError) last_error;
  decltype(&ncclAllGather) all_gather;
  decltype(&ncclSend) send;
  decltype(&ncclRecv) receive;
  decltype(&ncclGroupStart) group_start;
  decltype(&ncclGroupEnd) group_end;
};

const StatusOr<Nccl>& Nccl::Get() {
  static const StatusOr<Nccl> kLoaded = []() -> StatusOr<Nccl> {
    cuda::SharedLibrary library("libnccl.so.2");
    Nccl nccl{};
    library.Find(nccl.get_unique_id, "ncclGetUniqueId");
    library.Find(nccl.init_rank, "ncclCommInitRank");
    library.Find(nccl.abort, "ncclCommAbort");
    library.Find(nccl.async_error, "ncclCommGetAsyncError");
    library.Find(nccl.error_string, "ncclGetErrorString");
    library.Find(nccl.last_error, "ncclGetLastError");
    library.Find(nccl.all_gather, "ncclAllGather");
    library.Find(nccl.send, "ncclSend");
    library.Find(nccl.receive, "ncclRecv");
    library.Find(nccl.group_start, "ncclGroupStart");
    library.Find(nccl.group_end, "ncclGroupEnd");
    RETURN_IF_ERROR(
        WithContext(library.status(), "several GPUs need NCCL 2.13 or later (or --tp 1)"));
    return nccl;
  }();
  return kLoaded;
}

class NcclCommunicator final : public Communicator {
 public:
  // `meeting` is null where the ranks are processes.
  NcclCommunicator(int rank, int ranks, const cuda::Gpu& gpu, std::shared_ptr<Meeting> meeting,
                   Alarm& alarm)
      : Communicator(rank, ranks), gpu_(gpu), meeting_(std::move(meeting)), alarm_(alarm) {}

  ~NcclCommunicator() override {
    watcher_ = {};
    Abort();  // Unlike ncclCommDestroy, it waits for no other rank.
  }

  Status Connect(const ncclUniqueId& id) {
    constexpr int64_t kBlockBytes = 256;
    const int64_t all_bytes = ranks() * kBlockBytes;
    ASSIGN_OR_RETURN(const Buffer memory, gpu_.Allocate(2 * all_bytes));
    ncclComm_t handle = nullptr;
    RETURN_IF_ERROR(nccl_.Check(nccl_.init_rank(&handle, ranks(), id, rank()), "start"));
    handle_ = handle;
    watcher_ = std::jthread([this](const std::stop_token& stop) { Watch(stop); });

    // NCCL opens its channels on first use. That should fail now, if it will, and not in a graph.
    for (const int64_t send_stride : {int64_t{0}, kBlockBytes}) {
      Run({kBlockBytes, memory.get(), send_stride, memory.get() + all_bytes, kBlockBytes});
    }
    RETURN_IF_ERROR(gpu_.Synchronize());
    return alarm_.status();
  }

  void Run(const Transfer& transfer) override {
    const auto launch = [&](auto...) { alarm_.Raise(Enqueue(transfer)); };
    if (meeting_ == nullptr) return launch();
    // An allocation, or the loading of a kernel, can wait for the process's other GPUs. It would
    // wait for ever if one of them had begun a transfer that this rank has yet to launch.
    meeting_->Attend(rank(), transfer, alarm_, launch);
  }

 private:
  Status Enqueue(const Transfer& transfer) {
    const std::lock_guard lock(calling_);
    ncclComm_t handle = handle_;
    if (handle == nullptr) return OkStatus();
    cudaStream_t stream = gpu_.queue().stream;
    const auto bytes = static_cast<size_t>(transfer.bytes);
    if (transfer.send_stride == 0 && transfer.receive_stride == transfer.bytes) {
      return nccl_.Check(
          nccl_.all_gather(transfer.send, transfer.receive, bytes, ncclUint8, handle, stream),
          "gather");
    }
    Status status = nccl_.Check(nccl_.group_start(), "begin an exchange");
    for (int peer = 0; peer < ranks() && status.ok(); ++peer) {
      status.Update(nccl_.Check(
          nccl_.send(transfer.To(peer), bytes, ncclUint8, peer, handle, stream), "send"));
      status.Update(nccl_.Check(
          nccl_.receive(transfer.From(peer), bytes, ncclUint8, peer, handle, stream), "receive"));
    }
    status.Update(nccl_.Check(nccl_.group_end(), "exchange"));
    return status;
  }

  void Watch(const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      ncclResult_t result = ncclSuccess;
      nccl_.async_error(handle_, &result);
      if (result != ncclInProgress) alarm_.Raise(nccl_.Check(result, "finish a transfer"));
      if (!alarm_.status().ok()) return Abort();
      absl::SleepFor(kAlarmInterval);
    }
  }

  // Ends the transfers on the GPU, and returns once the graphs that hold some are destroyed.
  void Abort() {
    // A call that does not return in this time is stuck inside NCCL, and aborting is what frees it.
    std::unique_lock lock(calling_, std::chrono::seconds(1));
    ncclComm_t handle = handle_.exchange(nullptr);
    if (lock) lock.unlock();
    if (handle != nullptr && gpu_.Select().ok()) nccl_.abort(handle);
  }

  const Nccl& nccl_ = *Nccl::Get();
  const cuda::Gpu& gpu_;
  const std::shared_ptr<Meeting> meeting_;
  Alarm& alarm_;
  std::timed_mutex calling_;
  std::atomic<ncclComm_t> handle_ = nullptr;  // Null once aborted.
  std::jthread watcher_;
};

StatusOr<std::string> MakeTicket() {
  const StatusOr<Nccl>& nccl = Nccl::Get();
  RETURN_IF_ERROR(nccl.status());
  ncclUniqueId id;
  RETURN_IF_ERROR(nccl->Check(nccl->get_unique_id(&id), "listen for the ranks"));
  return std::string(id.internal, sizeof id.internal);
}

Connector ConnectorOf(std::string ticket, int ranks, std::shared_ptr<Meeting> meeting) {
  return [ticket = std::move(ticket), ranks, meeting = std::move(meeting)](
             Backend& backend, int rank, Alarm& alarm) -> StatusOr<std::unique_ptr<Communicator>> {
    RETURN_IF_ERROR(Nccl::Get().status());
    ncclUniqueId id;
    if (ticket.size() != sizeof id.internal) return DataLoss("the leader's ticket is not NCCL's");
    std::memcpy(id.internal, ticket.data(), ticket.size());
    auto communicator =
        std::make_unique<NcclCommunicator>(rank, ranks, cuda::GpuOf(backend), meeting, alarm);
    RETURN_IF_ERROR(communicator->Connect(id));
    return communicator;
  };
}

}  // namespace

StatusOr<Connector> NcclThreadConnector(int ranks) {
  ASSIGN_OR_RETURN(std::string ticket, MakeTicket());
  return ConnectorOf(std::move(ticket), ranks, std::make_shared<Meeting>(ranks));
}

Fabric NcclFabric() {
  return {MakeTicket,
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
