#include "kernels/cuda/collectives/nccl_session.h"

#if __has_include(<nccl.h>)

#include <nccl.h>

#include <cstring>
#include <filesystem>
#include <utility>

#include "absl/time/clock.h"
#include "kernels/cuda/runtime/shared_library.h"
#include "kernels/cuda/runtime/shared_memory_hint.h"

namespace reprise::cuda {
namespace {

// A launch takes microseconds, and starting up as long as the slowest rank does.
constexpr int kPollsBeforeSleep = 10'000;
constexpr absl::Duration kPollInterval = absl::Milliseconds(1);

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

  // A call on a nonblocking communicator may return before NCCL has done its part on the host, and
  // until then neither the communicator nor its stream may be used. This waits for that.
  Status Complete(ncclResult_t result, ncclComm_t handle, const Alarm& alarm,
                  std::string_view action) const {
    for (int polls = 0; result == ncclInProgress; ++polls) {
      RETURN_IF_ERROR(alarm.status());
      polls < kPollsBeforeSleep ? std::this_thread::yield() : absl::SleepFor(kPollInterval);
      RETURN_IF_ERROR(Check(async_error(handle, &result), action));
    }
    return Check(result, action);
  }

  decltype(&ncclGetUniqueId) get_unique_id;
  decltype(&ncclCommInitRankConfig) init_rank;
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
    SharedLibrary library("libnccl.so.2");
    Nccl nccl{};
    library.Find(nccl.get_unique_id, "ncclGetUniqueId");
    library.Find(nccl.init_rank, "ncclCommInitRankConfig");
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
        WithContext(library.status(), "several GPUs need NCCL 2.14 or later (or --tp 1)"));
    return nccl;
  }();
  return kLoaded;
}

}  // namespace

StatusOr<std::string> MakeNcclTicket() {
  const StatusOr<Nccl>& nccl = Nccl::Get();
  RETURN_IF_ERROR(nccl.status());
  ncclUniqueId id;
  RETURN_IF_ERROR(nccl->Check(nccl->get_unique_id(&id), "listen for the ranks"));
  return std::string(id.internal, sizeof id.internal);
}

StatusOr<std::unique_ptr<NcclSession>> NcclSession::Start(std::string_view ticket, int rank,
                                                          int ranks, const Queue& queue,
                                                          Alarm& alarm) {
  const StatusOr<Nccl>& nccl = Nccl::Get();
  RETURN_IF_ERROR(nccl.status());
  ncclUniqueId id;
  if (ticket.size() != sizeof id.internal) return DataLoss("the leader's ticket is not NCCL's");
  std::memcpy(id.internal, ticket.data(), ticket.size());

  std::unique_ptr<NcclSession> session(new NcclSession(ranks, queue, alarm));
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclResult_t begun = nccl->init_rank(&session->handle_, ranks, id, rank, &config);
  // Some versions say "success" for a start that is under way.
  if (begun == ncclSuccess) begun = ncclInProgress;
  alarm.Raise(nccl->Complete(begun, session->handle_, alarm, "start"));
  RETURN_IF_ERROR(alarm.status());
  session->watcher_ =
      std::jthread([self = session.get()](const std::stop_token& stop) { self->Watch(stop); });
  return session;
}

NcclSession::~NcclSession() {
  watcher_ = {};
  Abort();  // Unlike ncclCommDestroy, it waits for no other rank.
}

void NcclSession::Enqueue(const Transfer& transfer) {
  const std::lock_guard lock(calling_);
  if (alarm_.status().ok()) alarm_.Raise(Issue(transfer));
}

Status NcclSession::Issue(const Transfer& transfer) {
  const Nccl& nccl = *Nccl::Get();
  const auto bytes = static_cast<size_t>(transfer.bytes);
  if (transfer.send_stride == 0 && transfer.receive_stride == transfer.bytes) {
    return nccl.Complete(
        nccl.all_gather(transfer.send, transfer.receive, bytes, ncclUint8, handle_, queue_.stream),
        handle_, alarm_, "gather");
  }
  // Inside a group, calls are only noted. Its end does the work.
  Status status;
  const auto note = [&](ncclResult_t result, std::string_view action) {
    if (result != ncclInProgress) status.Update(nccl.Check(result, action));
  };
  note(nccl.group_start(), "begin an exchange");
  for (int peer = 0; peer < ranks_ && status.ok(); ++peer) {
    note(nccl.send(transfer.To(peer), bytes, ncclUint8, peer, handle_, queue_.stream), "send");
    note(nccl.receive(transfer.From(peer), bytes, ncclUint8, peer, handle_, queue_.stream),
         "receive");
  }
  const ncclResult_t ended = nccl.group_end();
  RETURN_IF_ERROR(status);
  return nccl.Complete(ended, handle_, alarm_, "exchange");
}

void NcclSession::Watch(const std::stop_token& stop) {
  const Nccl& nccl = *Nccl::Get();
  for (; !stop.stop_requested(); absl::SleepFor(kAlarmInterval)) {
    if (!alarm_.status().ok()) return Abort();
    const std::lock_guard lock(calling_);
    ncclResult_t result = ncclSuccess;
    nccl.async_error(handle_, &result);
    if (result != ncclInProgress) alarm_.Raise(nccl.Check(result, "finish a transfer"));
  }
}

void NcclSession::Abort() {
  std::unique_lock lock(calling_);
  ncclComm_t handle = std::exchange(handle_, nullptr);
  // The abort waits for graphs that the rank's thread destroys, after its calls here have returned.
  lock.unlock();
  if (handle == nullptr) return;
  cudaSetDevice(queue_.device);  // If the GPU has failed, there is all the more reason to go on.
  Nccl::Get()->abort(handle);
}

}  // namespace reprise::cuda

#endif
