#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "worker/config/options.h"
#include "worker/engine/engine_thread.h"
#include "worker/server/adapter_shelf.h"
#include "worker/server/cache_feed.h"
#include "worker/server/chunk_stream.h"
#include "worker/server/metrics.h"
#include "worker/server/peer_client.h"
#include "worker/server/purge_log.h"
#include "worker/server/worker_parts.h"

namespace reprise {

// Joins calls to a running engine: requests go in, and reports come out to the calls and the
// watchers that they concern. It must outlive its calls. Thread-safe.
class Dispatcher {
 public:
  using ReplyStream = Outbox<v1::WorkerGenerateResponse>;

  // `metrics` outlives the dispatcher, which has the engine and the records to itself.
  Dispatcher(WorkerParts worker, WorkerMetrics& metrics, const WorkerListenOptions& options);

  const WorkerParts& worker() const { return worker_; }
  CacheFeed& feed() { return feed_; }
  AdapterShelf& adapters() { return adapters_; }

  ReplyStream* Generate(const v1::WorkerGenerateRequest& message);
  // These call `done`, perhaps on another thread, when the data is gone for good.
  using Removed = std::function<void(const StatusOr<int>& chunks, int records)>;
  void Purge(const v1::WorkerPurgeTenantRequest& request, Removed done);
  void DeleteConversation(const v1::WorkerDeleteConversationRequest& request, Removed done);
  ChunkSender* FetchChunk(const v1::FetchChunkRequest& request);

  // While draining, it refuses requests and gives up those that give way. Returns
  // WorkerLoad.drain_changes.
  uint64_t SetDraining(bool draining);
  // For a draining worker: see DrainRequest.faulty.
  void NoteFaulty();
  // Ends every request with `reason`.
  void CancelAll(const Status& reason);
  // Whether a request has yet to end.
  bool busy() const;
  // An error once the device has failed.
  Status health() const;

 private:
  struct Call {
    std::shared_ptr<ReplyStream> stream;
    std::string request_id;
    std::string trace_id;
    std::string tenant;
    std::string conversation_id;  // Empty if it is to leave no record. Guarded by mutex_.
    AdapterUsed adapter;
    bool uses_cache = false;
    bool foreign_kv = false;  // As in Picked. Guarded by mutex_.
    bool with_logprobs = false;
    bool gives_way = false;
    bool is_timed = false;  // Its picks are all new tokens of a reply.
    bool memory_only = false;
    absl::Time arrival;
    std::optional<absl::Time> last_token;
  };

  // What goes to a call beside an update.
  struct Delivery {
    std::shared_ptr<Call> call;
    std::optional<TurnRecord> record;
    bool foreign_kv = false;
  };

  Status Submit(RequestId id, const v1::WorkerGenerateRequest& message,
                std::shared_ptr<ReplyStream> stream);
  // Where the request may fetch chunks from, if anywhere.
  PeerPrefix PeerFor(const v1::WorkerGenerateRequest& message)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Empties the engine's tiers. Open requests go on with what they hold, and cache nothing more.
  void Recall() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Notes those of the request's purges that are still to be carried out, and returns them. Their
  // tenants go into `fresh`, unless all that remains of the purge is its work on the disk.
  Purges BeginPurges(const v1::WorkerPurgeTenantRequest& request, TenantSet& fresh)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void EndPurges(const Purges& purges, const Status& outcome);
  void Deliver(const Report& report);
  void Measure(Call& call, const Update& update, absl::Time now);
  void Expire(absl::Time now);
  static void Send(const Delivery& delivery, const Update& update);
  static std::optional<TurnRecord> RecordOf(const Call& call, const Update& update, absl::Time now);

  const WorkerParts worker_;
  const size_t max_unread_bytes_;
  WorkerMetrics& metrics_;
  std::optional<PeerClient> peers_;
  CacheFeed feed_;
  AdapterShelf adapters_{worker_.adapters, worker_.facts, [this](const v1::AdapterReport& report) {
                           metrics_.SetAdaptersLoaded(report.held_size());
                           feed_.SetAdapters(report);
                         }};
  absl::Time next_expiry_;
  std::atomic<RequestId> next_id_ = 1;
  std::atomic<bool> faulty_ = false;
  mutable absl::Mutex mutex_;
  absl::flat_hash_map<RequestId, std::shared_ptr<Call>> calls_ ABSL_GUARDED_BY(mutex_);
  PurgeLog purges_ ABSL_GUARDED_BY(mutex_);
  // Whether the cache may have chunks that this process did not compute.
  bool foreign_kv_ ABSL_GUARDED_BY(mutex_) = worker_.folder != nullptr;
  bool draining_ ABSL_GUARDED_BY(mutex_) = false;
  Status health_ ABSL_GUARDED_BY(mutex_);
  EngineThread engine_;  // Last, so that it stops before what it calls is gone.
};

}  // namespace reprise
