#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>

namespace reprise {

// NCCL uses /dev/shm between GPUs that cannot reach each other's memory, and reports a lack of it
// only as a system error. This is the sentence to add to one, or nothing if the capacity is ample.
inline std::string SharedMemoryHint(uintmax_t capacity_bytes) {
  constexpr uintmax_t kAmpleBytes = 1 << 30;
  if (capacity_bytes >= kAmpleBytes) return "";
  return fmt::format(
      " /dev/shm holds only {} MiB: give it {} MiB, with docker's --shm-size or a Kubernetes "
      "emptyDir whose medium is Memory.",
      capacity_bytes >> 20, kAmpleBytes >> 20);
}

}  // namespace reprise
