#include "tests/worker/ranks/stand_in_nccl.h"

reprise::StandInNccl& reprise::TheStandInNccl() {
  static StandInNccl state;
  return state;
}

#if __has_include(<nccl.h>)

#include <nccl.h>

#include <chrono>
#include <thread>

namespace {

constexpr int kPollsToComplete = 3;

reprise::StandInNccl& state = reprise::TheStandInNccl();
std::atomic<int> callers = 0;
std::atomic<int> polls_left = 0;

// Lasts long enough that calls which are free to overlap do.
struct Call {
  Call() {
    if (callers++ > 0) state.misuse = "two threads call at once";
    if (state.aborts > 0) state.misuse = "a call follows the abort";
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  ~Call() { --callers; }
};

ncclResult_t Note() {
  const Call call;
  if (state.begun > state.completed) state.misuse = "a call follows one that is in progress";
  return ncclSuccess;
}

ncclResult_t Begin() {
  Note();
  polls_left = kPollsToComplete;
  ++state.begun;
  return ncclInProgress;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are NCCL's.
const char* ncclGetErrorString(ncclResult_t) { return "the network is down"; }
const char* ncclGetLastError(ncclComm_t) { return ""; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int, ncclUniqueId, int,
                                    ncclConfig_t* config) {
  if (config->blocking != 0) state.misuse = "a communicator that may be aborted is blocking";
  *comm = reinterpret_cast<ncclComm_t>(&state);
  return Begin();
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t* result) {
  const Call call;
  if (state.begun > state.completed && !state.stuck && --polls_left == 0) ++state.completed;
  *result = state.begun > state.completed ? ncclInProgress : ncclSuccess;
  if (state.network_fails) *result = ncclRemoteError;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t) {
  const Call call;
  ++state.aborts;
  return ncclSuccess;
}

ncclResult_t ncclAllGather(const void*, void*, size_t, ncclDataType_t, ncclComm_t, cudaStream_t) {
  return Begin();
}
ncclResult_t ncclSend(const void*, size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t) {
  return Note();
}
ncclResult_t ncclRecv(void*, size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t) {
  return Note();
}
ncclResult_t ncclGroupStart() { return Note(); }
ncclResult_t ncclGroupEnd() { return Begin(); }
// NOLINTEND(readability-identifier-naming)

#endif
