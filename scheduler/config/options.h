// The settings of a scheduler. The flags in flags.cc say what each means.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "common/chat/chat_options.h"
#include "common/net/endpoint.h"
#include "scheduler/routing/routing_policy.h"

namespace reprise {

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

struct ListenOptions {
  std::string host = "127.0.0.1";
  int grpc_port = 50051;
  int http_port = 8000;
  std::optional<int> metrics_port;
  TlsFiles tls;
  absl::Duration max_connection_age = absl::Minutes(5);
};

// Who may call.
struct AccessOptions {
  std::filesystem::path tenants_file;
  std::filesystem::path private_adapters_file;  // If empty, it lies beside the tenants file.
  bool allow_unauthenticated = false;
  std::vector<std::string> cors_origins;
};

// What concerns whoever starts and stops the process.
struct LifecycleOptions {
  int await_workers = 0;
  absl::Duration drain_timeout = absl::Minutes(2);
  int ready_fd = -1;
  int status_fd = -1;
};

// Where the workers are, and how they are reached.
struct DiscoveryOptions {
  std::vector<std::string> addresses;
  TlsFiles tls;
  std::string tls_name;
  absl::Duration timeout = absl::Seconds(5);
  absl::Duration resolve_interval = absl::Seconds(5);
};

struct FleetOptions {
  RoutingPolicy routing = RoutingPolicy::kPrefix;
  int max_conversations = 200'000;
};

struct ReplyOptions {
  int max_failovers = 2;
  bool warm_ahead = true;
  absl::Duration queue_timeout = absl::InfiniteDuration();
};

// How much of one tenant's may wait.
struct QueueLimits {
  int max_requests = 2048;
  int max_mb = 512;

  size_t max_bytes() const { return static_cast<size_t>(max_mb) << 20; }
};

struct PromptOptions {
  std::string template_date;
  std::string reply_format;
  int threads = 0;
  int memo_mb = 256;
};

struct CheckingOptions {
  std::filesystem::path receipts;
  double audit_rate = 0;
};

// Only scheduler/app sees all of them. It gives each part its own.
struct SchedulerOptions {
  ListenOptions listen;
  AccessOptions access;
  LifecycleOptions lifecycle;
  DiscoveryOptions workers;
  FleetOptions fleet;
  ReplyOptions replies;
  QueueLimits queue;
  RequestLimits limits;
  PromptOptions prompts;
  CheckingOptions checking;
  std::string otlp_endpoint;
};

}  // namespace reprise
