// Request traces in Mooncake's format, which has lengths and shared prefixes but no text. Each line
// is like {"timestamp": 0, "input_length": 700, "output_length": 50, "hash_ids": [0, 1]}.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "common/base/status.h"

namespace reprise {

inline constexpr int kTraceBlockTokens = 512;

struct TraceRequest {
  absl::Duration arrival;
  int prompt_tokens = 0;  // At least 1.
  int reply_tokens = 0;
  // One id for each block of the prompt, the last of which may be partial. Prompts that begin with
  // the same ids begin with the same tokens.
  std::vector<uint64_t> blocks;
};

// The requests in order of arrival, of which there is at least one. INVALID_ARGUMENT names the line
// and the field.
StatusOr<std::vector<TraceRequest>> ParseTrace(std::string_view text);
StatusOr<std::vector<TraceRequest>> ReadTrace(const std::filesystem::path& path);

}  // namespace reprise
