#pragma once

#include <array>
#include <chrono>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/synchronization/mutex.h"
#include "reprise/v1/worker.pb.h"
#include "worker/cache/tiers/purge_file.h"
#include "worker/cache/tiers/record_store.h"
#include "worker/engine/request.h"
#include "worker/server/outbox.h"
#include "worker/server/usage_board.h"

namespace reprise {

// What a worker holds, as its watchers see it: chunks, conversation records, purges and load. It
// mirrors the engine's chunks, so that a snapshot never waits for a step or delays one.
// Thread-safe.
class CacheFeed {
 public:
  // Publish must be called at least this often.
  static constexpr absl::Duration kPulse = absl::Milliseconds(200);

  // `records` outlive the feed, which has them to itself.
  CacheFeed(v1::WorkerDescription description, RecordStore& records, Purges purges);

  // A stream of the description, a snapshot, and every change from then on.
  grpc::ServerWriteReactor<v1::WatchResponse>* Watch();

  void Publish(std::span<const CacheChange> changes, std::span<const TurnRecord> records,
               const EngineLoad& load);
  // Returns WorkerLoad.drain_changes.
  uint64_t SetDraining(bool draining);
  // These pass the report on to every watcher, present or later.
  void SetAdapters(const v1::AdapterReport& report);
  void PostUsage(const v1::UsageReport& report);
  // Each returns how many records it dropped.
  int ForgetConversation(std::string_view tenant, std::string_view conversation_id);
  int ForgetIf(const RecordFilter& filter);
  // As in RecordStore, but `done` may call the feed.
  void WhenRecordsSynced(std::function<void(Status)> done);
  // Announces purges that are complete. Returns all that there have been.
  Purges NotePurges(const Purges& purges);

  // Ends every stream, present or later.
  void Close();

 private:
  class Pages;
  struct Watcher {
    std::shared_ptr<Outbox<v1::WatchResponse>> outbox;
    uint64_t next_sequence = 0;
  };

  int AnnounceForgotten(std::span<const TurnRecord> records) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Broadcast(const Pages& pages) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Broadcast(const v1::WatchResponse& message) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // False if the watcher has gone.
  bool Send(Watcher& watcher, v1::WatchResponse message) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const v1::WorkerDescription description_;
  absl::Mutex mutex_;
  std::array<absl::flat_hash_set<ChunkKey, ChunkKeyPrefixHash>, kTiers> chunks_
      ABSL_GUARDED_BY(mutex_);
  RecordStore& records_ ABSL_GUARDED_BY(mutex_);
  Purges purges_ ABSL_GUARDED_BY(mutex_);
  EngineLoad load_ ABSL_GUARDED_BY(mutex_);
  UsageBoard usage_ ABSL_GUARDED_BY(mutex_);
  v1::AdapterReport adapters_ ABSL_GUARDED_BY(mutex_);
  uint64_t drain_changes_ ABSL_GUARDED_BY(mutex_) = 0;  // Odd while draining.
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  std::chrono::steady_clock::time_point last_broadcast_ ABSL_GUARDED_BY(mutex_);
  std::vector<Watcher> watchers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace reprise
