// One rank's NCCL communicator, used as NCCL's manual asks of one that may be aborted: it is
// nonblocking, one thread at a time calls it, and none does so once the abort has begun.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

#include "kernels/contract/communicator.h"
#include "kernels/cuda/runtime/queue.h"

struct ncclComm;

namespace reprise::cuda {

// What rank 0 hands to every rank, so that they find each other. NCCL is loaded on first use.
StatusOr<std::string> MakeNcclTicket();

// A failure raises the alarm. Once that is raised, by anyone, no call waits any longer, and a
// thread of the session's own aborts the communicator, which ends the transfers on the GPU.
class NcclSession {
 public:
  // Waits for the other ranks. The calling thread's GPU must be the queue's. `alarm` must outlive
  // the result.
  static StatusOr<std::unique_ptr<NcclSession>> Start(std::string_view ticket, int rank, int ranks,
                                                      const Queue& queue, Alarm& alarm);
  // Returns once the graphs that hold transfers are destroyed. It waits for no other rank.
  ~NcclSession();

  // Returns when the transfer is on the queue's stream, so that later launches follow it.
  void Enqueue(const Transfer& transfer);

 private:
  NcclSession(int ranks, const Queue& queue, Alarm& alarm)
      : ranks_(ranks), queue_(queue), alarm_(alarm) {}

  Status Issue(const Transfer& transfer);
  void Watch(const std::stop_token& stop);
  void Abort();

  const int ranks_;
  const Queue queue_;
  Alarm& alarm_;
  std::mutex calling_;
  ncclComm* handle_ = nullptr;  // Guarded by `calling_`. Null once the abort has begun.
  std::jthread watcher_;
};

}  // namespace reprise::cuda
