#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/time/time.h"
#include "common/base/status.h"
#include "scheduler/request/metrics.h"
#include "scheduler/tenants/tenant.h"

namespace reprise {

// What became of one request. Whatever it never came to is empty.
struct RequestRecord {
  const Caller& caller;
  Status outcome;
  std::string_view id;
  std::string_view asked_model;
  std::string_view user;
  std::string_view conversation_id;
  uint32_t choice_index = 0;

  std::string_view model;
  std::string_view fingerprint;
  std::string_view worker;
  std::string_view finish_reason;
  int failovers = 0;
  Metrics::Usage usage;

  absl::Time arrived_at;
  std::optional<absl::Time> admitted_at;
  std::optional<absl::Time> first_token_at;
  absl::Time ended_at;
};

}  // namespace reprise
