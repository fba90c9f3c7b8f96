// How a follower and the leader meet. Each connection begins with one frame each way.
//
//   The follower sends   With                    The leader answers
//   kHeartbeat           its rank                kHeartbeat
//   kControl             its rank and settings   kControl with the fabric's ticket, or kHeartbeat
//
// A heartbeat says "I am still getting my checkpoint", and ends the connection. The leader may also
// answer kFarewell, with its reason.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/time/time.h"

namespace reprise::ranks {

// All that ranks must have in common, each as a phrase.
using Settings = std::vector<std::string>;

// Whoever is at the far end may be no rank at all, and gets little time and memory.
inline constexpr absl::Duration kGreetingTimeout = absl::Seconds(10);
inline constexpr uint64_t kLongestGreeting = 4096;

}  // namespace reprise::ranks
