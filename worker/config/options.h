// A worker's settings and their flags. This links neither gRPC nor CUDA, so launchers can use it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "common/base/status.h"
#include "common/net/endpoint.h"

namespace reprise {

class FlagSet;

// AddWorkerFlags describes each setting. One that is unset depends on the device or the model.

// Which model, in which arithmetic.
struct ModelOptions {
  std::string source;  // --model
  std::string served_name;
  std::vector<std::string> aliases;
  std::filesystem::path chat_template;
  bool random_weights = false;
  int slices = 4;
  std::string activations = "bf16";
  std::string kv_dtype = "bf16";
};

// The LoRA adapters that it serves beside the model.
struct AdapterOptions {
  std::vector<std::string> given;  // --adapters
  std::filesystem::path root;
  std::optional<double> memory_gb;

  std::optional<int64_t> memory_bytes() const {
    if (!memory_gb) return std::nullopt;
    return static_cast<int64_t>(*memory_gb * (1 << 30));
  }
};

// Where its ranks run.
struct PlacementOptions {
  std::string device = "auto";
  int threads = 0;
  std::optional<int> tp;
  bool share_gpu = false;
  absl::Duration rank_timeout = absl::Seconds(30);
  int rank = 0;
  std::string leader;  // Empty: the ranks are threads of this process.
};

// Its steps and its pool of pages.
struct SizingOptions {
  std::optional<int> max_context;
  std::optional<int> slots;
  std::optional<int> step_tokens;
  std::optional<int> mixed_step_tokens;
  int max_waiting = 1024;
  std::string draft = "auto";
  std::string draft_model;
  int draft_tokens = 4;

  std::optional<int64_t> kv_cache_tokens;
  double memory_fraction = 1;
  bool prefix_cache = true;
  int chunk_tokens = 64;
  std::optional<int> keep_min;
  bool reuse_replies = true;
};

// What it keeps beyond that pool.
struct StoreOptions {
  int max_records = 100'000;
  double kv_host_gb = 0;
  std::filesystem::path kv_dir;
  double kv_disk_gb = 100;
  bool kv_transfer = true;
  absl::Duration kv_ttl = absl::InfiniteDuration();
};

struct DiagnosisOptions {
  std::filesystem::path kv_dump;
  bool profile = false;
};

// Only a program's start-up sees all of them.
struct WorkerOptions {
  ModelOptions model;
  PlacementOptions placement;
  SizingOptions sizing;
  StoreOptions store;
  DiagnosisOptions diagnosis;
  AdapterOptions adapters;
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
void AddRankProcessFlags(FlagSet& flags, PlacementOptions* options);  // --rank and --leader.
void AddWorkerListenFlags(FlagSet& flags, WorkerListenOptions* options);

// The folder or hub name of each of --adapters, by the adapter's name.
StatusOr<std::map<std::string, std::string>> ParseAdapters(const AdapterOptions& options);
// INVALID_ARGUMENT unless clients could ask for an adapter of that model by `name`.
Status CheckAdapterName(std::string_view name, std::string_view model,
                        std::span<const std::string> aliases);

// INVALID_ARGUMENT names the flag. These need neither the model nor the device.
Status Validate(const WorkerOptions& options);
Status Validate(const WorkerListenOptions& options);
Status ValidateRankProcess(const PlacementOptions& options, const WorkerListenOptions& listen);

}  // namespace reprise
