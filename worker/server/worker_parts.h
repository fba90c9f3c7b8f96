// What the server needs of a worker that has started.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/checkpoint/model_files.h"
#include "worker/adapters/adapter_supply.h"
#include "worker/cache/tiers/chunk_folder.h"
#include "worker/cache/tiers/purge_file.h"
#include "worker/cache/tiers/record_store.h"
#include "worker/engine/engine_thread.h"

namespace reprise {

// As in worker.proto.
struct KnownAnswer {
  std::vector<TokenId> prompt;
  std::vector<uint64_t> logits_hashes;
};

// What schedulers are told of it. Nothing here changes while it runs.
struct WorkerFacts {
  std::string model_name;
  std::vector<std::string> aliases;
  std::string fingerprint;
  std::string extra_files_hash;
  std::string device;
  int vocabulary = 0;
  EngineOptions engine;
  int64_t lower_tier_tokens = 0;  // What the host or the disk adds to the device's capacity.
  KnownAnswer known_answer;
};

// What it refers to outlives the server.
struct WorkerParts {
  WorkerFacts facts;
  const ModelFiles& model_files;
  Engine& engine;
  TurnWatchdog watchdog;
  RecordStore& records;
  absl::Duration kv_ttl;
  const ChunkFolder* folder;  // These three are of its store. Null and empty if it has none.
  std::filesystem::path kv_dir;
  Purges stored_purges;                    // Those that it had undergone at the start.
  std::optional<ChunkKind> transfer_kind;  // Unset if it exchanges no chunks with other workers.
  const AdapterSupply& adapters;
};

}  // namespace reprise
