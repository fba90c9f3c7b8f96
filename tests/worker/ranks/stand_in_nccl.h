// A library in NCCL's place, for one communicator at a time. It moves nothing, and notes each use
// that NCCL's manual forbids.
#pragma once

#include <atomic>

namespace reprise {

struct StandInNccl {
  // While this is set, the call that is in progress stays so, as when a peer has vanished.
  std::atomic<bool> stuck = false;
  std::atomic<bool> network_fails = false;

  std::atomic<int> begun = 0;  // The start, gathers and groups.
  std::atomic<int> completed = 0;
  std::atomic<int> aborts = 0;
  std::atomic<const char*> misuse = nullptr;
};

StandInNccl& TheStandInNccl();

}  // namespace reprise
