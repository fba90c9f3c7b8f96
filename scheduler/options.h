// The settings of a scheduler and their flags. Links no gRPC, so that `reprise serve` can share it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "common/base/status.h"
#include "common/chat/chat_limits.h"
#include "common/net/endpoint.h"
#include "scheduler/routing/routing_policy.h"

namespace reprise {

class FlagSet;

// What one request may ask for.
struct RequestLimits {
  int max_request_bytes = 32 << 20;
  int max_json_depth = kDefaultJsonDepth;
  jinja::Limits template_rendering;
  int max_messages = 8192;
  int max_stop_strings = 32;
  int max_unread_bytes = 4 << 20;
  absl::Duration stall_timeout = absl::Minutes(1);
};

// AddSchedulerFlags says what each field means.
struct SchedulerOptions {
  std::string host = "127.0.0.1";
  int grpc_port = 50051;
  int http_port = 8000;
  std::optional<int> metrics_port;
  std::vector<std::string> cors_origins;
  TlsFiles tls;
  absl::Duration max_connection_age = absl::Minutes(5);
  absl::Duration drain_timeout = absl::Minutes(2);
  int ready_fd = -1;
  int status_fd = -1;

  std::vector<std::string> worker_addresses;
  int await_workers = 0;
  TlsFiles worker_tls;
  std::string worker_tls_name;
  absl::Duration worker_timeout = absl::Seconds(5);
  absl::Duration resolve_interval = absl::Seconds(5);

  RoutingPolicy routing = RoutingPolicy::kPrefix;
  int max_failovers = 2;
  bool warm_ahead = true;
  int max_conversations = 200'000;

  std::filesystem::path tenants_file;
  bool allow_unauthenticated = false;
  int max_queued = 2048;
  int max_queued_mb = 512;

  RequestLimits limits;
  std::string template_date;
  int prompt_threads = 0;
  int prompt_memo_mb = 256;
};

void AddSchedulerFlags(FlagSet& flags, SchedulerOptions* options);

// INVALID_ARGUMENT, naming the flag, for a value out of range or an open port without tenants.
Status CheckSchedulerOptions(const SchedulerOptions& options);

}  // namespace reprise
