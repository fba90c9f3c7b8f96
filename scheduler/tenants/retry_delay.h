// The advice that a refusal carries on when to try again.
#pragma once

#include <optional>
#include <string>
#include <utility>

#include "absl/strings/cord.h"
#include "absl/time/time.h"
#include "common/base/status.h"

namespace reprise {

inline constexpr char kRetryDelayPayload[] = "reprise/retry-delay";

inline Status WithRetryDelay(Status status, absl::Duration delay) {
  status.SetPayload(kRetryDelayPayload, absl::Cord(absl::FormatDuration(delay)));
  return status;
}

// For a refusal that ends when something else does, which nobody can foresee. OK stays OK.
inline Status RetrySoon(Status status) {
  return WithRetryDelay(std::move(status), absl::Seconds(1));
}

inline std::optional<absl::Duration> RetryDelayOf(const Status& status) {
  const auto payload = status.GetPayload(kRetryDelayPayload);
  absl::Duration delay;
  if (!payload || !absl::ParseDuration(std::string(*payload), &delay)) return std::nullopt;
  return delay;
}

}  // namespace reprise
