#include "worker/server/dispatcher.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "common/base/log.h"
#include "common/cache/recall.h"
#include "worker/server/wire.h"

namespace reprise {
namespace {

constexpr absl::Duration kMaxExpiryInterval = absl::Minutes(1);
// For this long after a recall it fetches no chunks. A faulty worker that is yet to be found then
// spoils no other's cache, and the next wrong reply is the fault of the worker that gave it.
constexpr absl::Duration kQuarantine = absl::Hours(1);

PurgeLog::Clock::time_point WhenOrdered(int64_t unix_ms) {
  return PurgeLog::Ago(absl::Now() - absl::FromUnixMillis(unix_ms));
}

Status Draining() { return Unavailable("the worker is draining"); }

}  // namespace

Dispatcher::Dispatcher(WorkerParts worker, WorkerMetrics& metrics,
                       const WorkerListenOptions& options)
    : worker_(std::move(worker)),
      max_unread_bytes_(options.max_unread_bytes),
      metrics_(metrics),
      feed_(Describe(worker_.facts), worker_.records, worker_.stored_purges),
      engine_(worker_.engine, std::bind_front(&Dispatcher::Deliver, this), CacheFeed::kPulse,
              worker_.watchdog) {
  if (worker_.transfer_kind) peers_.emplace(options.tls, *worker_.transfer_kind);
  const absl::MutexLock lock(&mutex_);
  for (const auto& [tenant, unix_ms] : worker_.stored_purges) {
    purges_.Begin(tenant, unix_ms, WhenOrdered(unix_ms));
  }
}

Dispatcher::ReplyStream* Dispatcher::Generate(const v1::WorkerGenerateRequest& message) {
  const RequestId id = next_id_++;
  const std::shared_ptr<ReplyStream> stream =
      ReplyStream::Make(max_unread_bytes_, [this, id](const Status& reason) {
        engine_.Post([id, reason](Engine& engine) { engine.Cancel(id, reason); });
      });
  if (const Status status = Submit(id, message, stream); !status.ok()) stream->Close(status);
  return stream.get();
}

Status Dispatcher::Submit(RequestId id, const v1::WorkerGenerateRequest& message,
                          std::shared_ptr<ReplyStream> stream) {
  if (!message.fingerprint().empty() && message.fingerprint() != worker_.facts.fingerprint) {
    return FailedPrecondition("the request is for fingerprint {}, and this worker's is {}",
                              message.fingerprint(), worker_.facts.fingerprint);
  }
  ASSIGN_OR_RETURN(Request request, FromWire(message));
  request.id = id;
  ASSIGN_OR_RETURN(request.adapter, adapters_.Find(message.adapter()));
  const PurgeLog::Clock::time_point began = PurgeLog::Ago(absl::Milliseconds(message.age_ms()));
  const TenantTag tenant = TagOf(message.tenant());
  const absl::MutexLock lock(&mutex_);
  if (draining_) return Draining();
  if (purges_.PurgedSince(tenant, began)) {
    if (request.warm_only) return Cancelled("its tenant has been purged");
    request.bypass_cache = true;
  }
  if (!request.bypass_cache) request.peer = PeerFor(message);

  const bool leaves_record = !request.warm_only && !request.bypass_cache;
  auto call = std::make_shared<Call>(
      Call{.stream = std::move(stream),
           .request_id = message.request_id(),
           .trace_id = message.trace_id(),
           .tenant = message.tenant(),
           .conversation_id = leaves_record ? message.conversation_id() : "",
           .adapter = {.name = message.adapter_name(), .hash = message.adapter()},
           .uses_cache = !request.bypass_cache,
           .foreign_kv = !request.bypass_cache && foreign_kv_,
           .with_logprobs = message.has_top_logprobs() || request.score_from > 0,
           .gives_way = request.gives_way(),
           .is_timed = request.score_from == 0 && !request.check_from,
           .memory_only = message.memory_only(),
           .arrival = absl::Now()});
  calls_.emplace(id, std::move(call));
  engine_.Post([request = std::move(request)](Engine& engine) mutable {
    engine.Submit(std::move(request));
  });
  return OkStatus();
}

PeerPrefix Dispatcher::PeerFor(const v1::WorkerGenerateRequest& message) {
  if (!peers_ || !message.has_prefix_source() ||
      purges_.PurgedSince(kRecallTag, PurgeLog::Ago(kQuarantine))) {
    return {};
  }
  // A request that is running may yet exchange its own pages for equal chunks of the cache.
  if (!std::exchange(foreign_kv_, true)) {
    for (const auto& [id, call] : calls_) call->foreign_kv |= call->uses_cache;
  }
  return peers_->Reach(message.prefix_source(), message.tenant(), purges_.LatestOf(kRecallTag));
}

void Dispatcher::Deliver(const Report& report) {
  const absl::Time now = absl::Now();
  std::vector<Delivery> deliveries;
  {
    const absl::MutexLock lock(&mutex_);
    health_ = report.health;
    std::vector<TurnRecord> records;
    for (const Update& update : report.updates) {
      const std::shared_ptr<Call>& call = calls_.at(update.id);
      deliveries.push_back({call, RecordOf(*call, update, now), call->foreign_kv});
      if (const auto& record = deliveries.back().record) records.push_back(*record);
      if (update.ending) calls_.erase(update.id);
    }
    // Schedulers hear of a reply's chunks before they hear of its end, and so before the next turn.
    feed_.Publish(report.cache_changes, records, report.load);
  }
  metrics_.Observe(report);
  metrics_.ObserveAdapters(worker_.adapters.meter());
  for (size_t i = 0; i < deliveries.size(); ++i) {
    Measure(*deliveries[i].call, report.updates[i], now);
    Send(deliveries[i], report.updates[i]);
  }
  if (now >= next_expiry_) Expire(now);
}

void Dispatcher::Measure(Call& call, const Update& update, absl::Time now) {
  if (call.gives_way) return;
  if (update.cached_tokens) metrics_.ObserveQueueTime(now - call.arrival);
  for (size_t i = 0; call.is_timed && i < update.picks.size(); ++i) {
    if (const std::optional<absl::Time> last = std::exchange(call.last_token, now)) {
      metrics_.ObserveTimeBetweenTokens(now - *last);
    } else {
      metrics_.ObserveTimeToFirstToken(now - call.arrival);
    }
  }
  if (update.ending) metrics_.CountRequest(update.ending->status.code());
}

void Dispatcher::Expire(absl::Time now) {
  const absl::Duration ttl = worker_.kv_ttl;
  next_expiry_ = now + std::min(ttl / 8, kMaxExpiryInterval);
  if (ttl == absl::InfiniteDuration()) return;
  const absl::Time cutoff = now - ttl;
  feed_.ForgetIf([cutoff](const TurnRecord& record) { return record.updated < cutoff; });
  engine_.Post([cutoff](Engine& engine) { engine.Expire(cutoff); });
}

std::optional<TurnRecord> Dispatcher::RecordOf(const Call& call, const Update& update,
                                               absl::Time now) {
  if (!update.ending || update.ending->rows == 0 || call.conversation_id.empty()) {
    return std::nullopt;
  }
  return TurnRecord{.tenant = call.tenant,
                    .conversation_id = call.conversation_id,
                    .tokens = update.ending->rows,
                    .canonical_end = update.ending->canonical_end,
                    .updated = now,
                    .memory_only = call.memory_only,
                    .adapter = call.adapter};
}

void Dispatcher::Send(const Delivery& delivery, const Update& update) {
  const Call& call = *delivery.call;
  if (update.cached_tokens) {
    v1::WorkerGenerateResponse message;
    message.mutable_admitted()->set_cached_tokens(*update.cached_tokens);
    call.stream->Send(std::move(message));
  }
  if (!update.picks.empty()) {
    v1::WorkerGenerateResponse message = PickedMessage(update.picks, call.with_logprobs);
    message.mutable_picked()->set_foreign_kv(delivery.foreign_kv);
    call.stream->Send(std::move(message));
  }
  if (!update.ending) return;

  const Status& status = update.ending->status;
  if (status.ok()) {
    v1::WorkerGenerateResponse message;
    message.mutable_finished()->set_stopped(update.ending->stopped);
    if (delivery.record) *message.mutable_finished()->mutable_record() = ToWire(*delivery.record);
    call.stream->Send(std::move(message));
  } else if (absl::IsInternal(status)) {
    v1::WorkerGenerateResponse message;
    message.mutable_no_result();
    call.stream->Send(std::move(message));
  }
  call.stream->Close(status);
  const auto log = absl::IsInternal(status) ? LogWarning : LogDebug;
  log("request ended", {{"request_id", call.request_id},
                        {"trace_id", call.trace_id},
                        {"number", update.id},
                        {"rows", update.ending->rows},
                        {"error", status}});
}

Purges Dispatcher::BeginPurges(const v1::WorkerPurgeTenantRequest& request, TenantSet& fresh) {
  // With no purges to pass on, even the empty name is a tenant's.
  if (!request.tenant().empty() || request.purges().empty()) {
    const TenantTag tenant = TagOf(request.tenant());
    const int64_t unix_ms =
        request.purges().empty() ? absl::ToUnixMillis(absl::Now()) : request.purges(0).unix_ms();
    purges_.Begin(tenant, unix_ms, PurgeLog::Clock::now());
    fresh.insert(tenant);
    return {{tenant, unix_ms}};
  }
  Purges missed;
  for (const v1::Purge& purge : request.purges()) {
    const TenantTag tenant{purge.tenant_tag()};
    if (purges_.Has(tenant, purge.unix_ms())) continue;
    missed[tenant] = purge.unix_ms();
    if (purges_.Resume(tenant, purge.unix_ms())) continue;
    purges_.Begin(tenant, purge.unix_ms(), WhenOrdered(purge.unix_ms()));
    fresh.insert(tenant);
  }
  return missed;
}

void Dispatcher::Recall() {
  LogWarning("dropping every cached chunk, since an audit has found a wrong reply");
  foreign_kv_ = false;
  TenantSet running;
  for (const auto& [id, call] : calls_) running.insert(TagOf(call->tenant));
  engine_.Post([running](Engine& engine) {
    engine.Expire(absl::InfiniteFuture());
    // That spares what requests hold. The recall's own removal reports any file that is left.
    engine.Purge(running, [](const StatusOr<int>&) {});
  });
}

void Dispatcher::Purge(const v1::WorkerPurgeTenantRequest& request, Removed done) {
  absl::ReleasableMutexLock lock(&mutex_);
  TenantSet fresh;
  const Purges purges = BeginPurges(request, fresh);
  if (purges.empty()) {
    lock.Release();
    done(0, 0);
    return;
  }
  for (const auto& [id, call] : calls_) {
    if (fresh.contains(TagOf(call->tenant))) call->conversation_id.clear();
  }
  const int records = fresh.empty() ? 0 : feed_.ForgetIf(RecordsOf(fresh));
  const auto finish = [this, purges, records, done = std::move(done)](const StatusOr<int>& chunks) {
    feed_.WhenRecordsSynced([=, this](const Status& synced) {
      Status outcome = chunks.status();
      if (const ChunkFolder* const folder = worker_.folder; folder != nullptr && outcome.ok()) {
        outcome = folder->RemoveLeftovers(MissedPurges({}, purges));
      }
      outcome.Update(synced);
      EndPurges(purges, outcome);
      done(outcome.ok() ? chunks : outcome, records);
    });
  };
  if (fresh.empty()) {
    lock.Release();
    finish(0);
    return;
  }
  if (fresh.contains(kRecallTag)) Recall();
  engine_.Post([fresh, finish](Engine& engine) { engine.Purge(fresh, finish); });
}

// Where there is a store, this runs on the thread that writes its records.
void Dispatcher::EndPurges(const Purges& purges, const Status& outcome) {
  if (!outcome.ok()) {
    const absl::MutexLock lock(&mutex_);
    purges_.Abandon(purges);
    return;
  }
  const Purges all = feed_.NotePurges(purges);
  const std::filesystem::path& store = worker_.kv_dir;
  // The data is gone either way. Without the note, the store is purged again at its next start.
  if (const Status noted = store.empty() ? OkStatus() : WritePurges(store, all); !noted.ok()) {
    LogWarning("a purge was not noted in the store", {{"error", noted}});
  }
}

void Dispatcher::DeleteConversation(const v1::WorkerDeleteConversationRequest& request,
                                    Removed done) {
  const int records = feed_.ForgetConversation(request.tenant(), request.conversation_id());
  // Even with no record left, an earlier call may have failed to get it off the disk.
  feed_.WhenRecordsSynced([records, done = std::move(done)](const Status& synced) {
    done(synced.ok() ? StatusOr<int>(0) : synced, records);
  });
}

ChunkSender* Dispatcher::FetchChunk(const v1::FetchChunkRequest& request) {
  auto* const sender = new ChunkSender(request, worker_.transfer_kind);
  if (sender->refused()) return sender;
  absl::ReleasableMutexLock lock(&mutex_);
  if (faulty_ || purges_.LatestOf(kRecallTag) < request.recall_unix_ms()) {
    lock.Release();
    sender->Send(FailedPrecondition("this worker {}, so its chunks may be wrong",
                                    faulty_ ? "is faulty" : "has missed a recall"));
  } else {
    engine_.Post([sender, tenant = request.tenant()](Engine& engine) {
      engine.Export(sender->key(), tenant, std::bind_front(&ChunkSender::Send, sender));
    });
  }
  return sender;
}

uint64_t Dispatcher::SetDraining(bool draining) {
  const absl::MutexLock lock(&mutex_);
  draining_ = draining;
  if (!draining) faulty_ = false;
  for (const auto& [id, call] : calls_) {
    if (!draining || !call->gives_way) continue;
    engine_.Post([id = id](Engine& engine) { engine.Cancel(id, Draining()); });
  }
  return feed_.SetDraining(draining);
}

void Dispatcher::NoteFaulty() {
  LogError("an audit has found this worker faulty");
  faulty_ = true;
  CancelAll(Unavailable("the worker is faulty"));
}

void Dispatcher::CancelAll(const Status& reason) {
  engine_.Post([reason](Engine& engine) { engine.CancelAll(reason); });
}

bool Dispatcher::busy() const {
  const absl::MutexLock lock(&mutex_);
  return !calls_.empty();
}

Status Dispatcher::health() const {
  const absl::MutexLock lock(&mutex_);
  return health_;
}

}  // namespace reprise
