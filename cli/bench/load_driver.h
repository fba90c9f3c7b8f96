#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "cli/bench/workload.h"
#include "cli/client.h"

namespace reprise::cli {

// What a run measured, at the client. Totals count the requests that succeeded.
struct Measurements {
  absl::Duration duration;
  int requests = 0;
  int failed = 0;
  Status first_failure;
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;
  int64_t completion_tokens = 0;
  std::vector<float> first_token_ms;
  std::vector<float> between_tokens_ms;  // Tokens that arrive together are 0 apart.
  std::vector<float> request_ms;
  std::string digest;  // Of every reply's digest, in the workload's order.
};

// Plays `workload` with at most `concurrency` conversations open, on the calling thread. Each
// starts from a copy of `base`. A request that fails ends its conversation.
Measurements DriveLoad(const Client& client, const Workload& workload,
                       const v1::GenerateRequest& base, int concurrency);

}  // namespace reprise::cli
