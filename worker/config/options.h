// A worker's settings and their flags. This links neither gRPC nor CUDA, so launchers can use it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "common/base/status.h"
#include "common/net/endpoint.h"

namespace reprise {

class FlagSet;

// AddWorkerFlags describes each. One that is unset depends on the device or the model.
struct WorkerOptions {
  std::string model;
  std::string model_name;
  bool random_weights = false;
  std::string device = "auto";
  int slices = 4;
  int threads = 0;

  std::optional<int> tp;
  bool share_gpu = false;
  absl::Duration rank_timeout = absl::Seconds(30);
  int rank = 0;
  std::string leader;  // Empty: the ranks are threads of this process.

  std::optional<int> max_context;
  std::optional<int> slots;
  std::optional<int> step_tokens;
  std::optional<int> mixed_step_tokens;
  int max_waiting = 1024;
  std::string draft = "auto";
  int draft_tokens = 4;

  std::optional<int64_t> kv_cache_tokens;
  double memory_fraction = 1;
  bool prefix_cache = true;
  int chunk_tokens = 64;
  std::optional<int> keep_min;
  bool reuse_replies = true;
  int max_records = 100'000;

  double kv_host_gb = 0;
  std::filesystem::path kv_dir;
  double kv_disk_gb = 100;
  bool kv_transfer = true;
  absl::Duration kv_ttl = absl::InfiniteDuration();

  std::filesystem::path kv_dump;
  bool profile = false;
};

// How schedulers reach a worker.
struct WorkerListenOptions {
  std::string host = "127.0.0.1";
  int grpc_port = 50052;
  std::optional<int> metrics_port;
  TlsFiles tls;
  bool allow_unauthenticated = false;
  int max_unread_bytes = 4 << 20;
  absl::Duration drain_timeout = absl::Seconds(25);
  int ready_fd = -1;
  int status_fd = -1;
};

void AddWorkerFlags(FlagSet& flags, WorkerOptions* options);
void AddRankProcessFlags(FlagSet& flags, WorkerOptions* options);  // --rank and --leader.
void AddWorkerListenFlags(FlagSet& flags, WorkerListenOptions* options);

// INVALID_ARGUMENT names the flag. These need neither the model nor the device.
Status Validate(const WorkerOptions& options);
Status Validate(const WorkerListenOptions& options);
Status ValidateRankProcess(const WorkerOptions& options, const WorkerListenOptions& listen);

}  // namespace reprise
