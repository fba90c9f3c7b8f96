#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "worker/app/loaded_model.h"
#include "worker/server/worker_parts.h"

namespace reprise {

// A model that is loaded, sized, checked and fingerprinted, with the engine that serves it.
class Worker {
 public:
  // `options` are valid. Fails if the self-check finds that bits differ.
  static StatusOr<std::unique_ptr<Worker>> Start(const WorkerOptions& options, LoadedModel loaded);

  const LoadedModel& loaded() const { return loaded_; }
  const EngineOptions& engine_options() const { return engine_options_; }
  // Workers with equal fingerprints give equal answers.
  const std::string& fingerprint() const { return fingerprint_; }
  Engine& engine() { return *engine_; }
  // For the server, which then has the engine and the records to itself.
  WorkerParts Parts();

  // Logs the table of --profile. The engine must be at rest.
  void Stop();

 private:
  Worker(WorkerOptions options, LoadedModel loaded)
      : options_(std::move(options)),
        loaded_(std::move(loaded)),
        records_(options_.store.max_records) {}

  Status Prepare();
  // Returns the digest of ProbeModel, and sets `known_answer_`.
  StatusOr<Sha256Digest> MakeCheckedRunner();
  StatusOr<std::unique_ptr<LowerTiers>> OpenTiers();
  Status DumpKvTraces();

  const WorkerOptions options_;
  const LoadedModel loaded_;
  EngineOptions engine_options_;
  std::string fingerprint_;
  KnownAnswer known_answer_;
  std::optional<ChunkKind> transfer_kind_;
  int64_t lower_tier_tokens_ = 0;
  std::unique_ptr<ChunkFolder> folder_;  // Its lock covers the records' file too.
  RecordStore records_;
  Purges stored_purges_;
  std::unique_ptr<Runner> runner_;
  std::unique_ptr<Engine> engine_;
};

}  // namespace reprise
