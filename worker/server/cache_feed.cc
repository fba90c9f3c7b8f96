#include "worker/server/cache_feed.h"

#include <utility>

#include "worker/server/wire.h"

namespace reprise {
namespace {

constexpr size_t kPageBytes = 1 << 20;
constexpr size_t kMaxLagBytes = 32 << 20;  // How far a watcher may fall behind its snapshot.

Status FeedClosed() { return Unavailable("the worker is stopping"); }

}  // namespace

// Events, cut into one or more messages of about kPageBytes.
class CacheFeed::Pages {
 public:
  void AddChunk(const CacheChange& change) {
    auto& events = EventsWithRoom(change.key.size());
    const auto chunks_of = [&](v1::CacheEvent& event) {
      return change.stored ? event.mutable_stored() : event.mutable_dropped();
    };
    const auto continues = [&](const v1::CacheEvent& event) {
      return (change.stored ? event.stored() : event.dropped()).tier() == ToWire(change.tier);
    };
    if (events.empty() || !continues(*events.rbegin())) {
      chunks_of(*events.Add())->set_tier(ToWire(change.tier));
    }
    chunks_of(*events.rbegin())
        ->mutable_keys()
        ->append(reinterpret_cast<const char*>(change.key.data()), change.key.size());
  }

  void AddRecorded(const TurnRecord& record) {
    v1::ConversationRecord message = ToWire(record);
    v1::CacheEvent& event = *EventsWithRoom(message.ByteSizeLong()).Add();
    if (record.foreign) {
      *event.mutable_inherited()->mutable_record() = std::move(message);
      event.mutable_inherited()->set_fingerprint(record.foreign->fingerprint);
    } else {
      *event.mutable_recorded() = std::move(message);
    }
  }

  void AddForgotten(const TurnRecord& record) {
    const size_t bytes = record.tenant.size() + record.conversation_id.size();
    v1::ConversationRecord& message = *EventsWithRoom(bytes).Add()->mutable_forgotten();
    message.set_tenant(record.tenant);
    message.set_conversation_id(record.conversation_id);
  }

  void AddPurges(const Purges& purges) {
    for (const auto& [tenant, unix_ms] : purges) {
      v1::Purge& message = *EventsWithRoom(sizeof tenant + sizeof unix_ms).Add()->mutable_purged();
      message.set_tenant_tag(static_cast<uint64_t>(tenant));
      message.set_unix_ms(unix_ms);
    }
  }

  const std::vector<v1::WatchResponse>& messages() const { return messages_; }

 private:
  google::protobuf::RepeatedPtrField<v1::CacheEvent>& EventsWithRoom(size_t bytes) {
    if (last_bytes_ + bytes > kPageBytes) {
      messages_.emplace_back();
      last_bytes_ = 0;
    }
    last_bytes_ += bytes;
    return *messages_.back().mutable_events();
  }

  std::vector<v1::WatchResponse> messages_{1};
  size_t last_bytes_ = 0;
};

CacheFeed::CacheFeed(v1::WorkerDescription description, RecordStore& records, Purges purges)
    : description_(std::move(description)), records_(records), purges_(std::move(purges)) {}

grpc::ServerWriteReactor<v1::WatchResponse>* CacheFeed::Watch() {
  const absl::MutexLock lock(&mutex_);
  Pages snapshot;
  snapshot.AddPurges(purges_);
  for (int tier = 0; tier < kTiers; ++tier) {
    for (const ChunkKey& key : chunks_[tier]) {
      snapshot.AddChunk({.key = key, .stored = true, .tier = static_cast<Tier>(tier)});
    }
  }
  records_.ForEach([&](const TurnRecord& record) { snapshot.AddRecorded(record); });

  const size_t pages = snapshot.messages().size();
  Watcher watcher{.outbox = Outbox<v1::WatchResponse>::Make(2 * pages * kPageBytes + kMaxLagBytes)};
  if (closed_) watcher.outbox->Close(FeedClosed());
  for (size_t page = 0; page < pages; ++page) {
    v1::WatchResponse message = snapshot.messages()[page];
    if (page == 0) {
      *message.mutable_description() = description_;
      usage_.CopyTo(message);
      *message.mutable_adapters() = adapters_;
    }
    message.set_snapshot_continues(page + 1 < pages);
    Send(watcher, std::move(message));
  }
  return watchers_.emplace_back(std::move(watcher)).outbox.get();
}

void CacheFeed::Publish(std::span<const CacheChange> changes, std::span<const TurnRecord> records,
                        const EngineLoad& load) {
  const absl::MutexLock lock(&mutex_);
  const bool same_load = std::exchange(load_, load) == load;
  if (changes.empty() && records.empty() && same_load &&
      absl::FromChrono(std::chrono::steady_clock::now() - last_broadcast_) < kPulse) {
    return;
  }
  Pages pages;
  for (const CacheChange& change : changes) {
    auto& tier = chunks_[static_cast<int>(change.tier)];
    if (change.stored) {
      tier.insert(change.key);
    } else {
      tier.erase(change.key);
    }
    pages.AddChunk(change);
  }
  for (const TurnRecord& record : records) {
    pages.AddRecorded(record);
    if (const std::optional<TurnRecord> oldest = records_.Put(record)) pages.AddForgotten(*oldest);
  }
  Broadcast(pages);
}

uint64_t CacheFeed::SetDraining(bool draining) {
  const absl::MutexLock lock(&mutex_);
  if (draining != (drain_changes_ % 2 == 1)) ++drain_changes_;
  Broadcast(Pages());
  return drain_changes_;
}

void CacheFeed::SetAdapters(const v1::AdapterReport& report) {
  v1::WatchResponse message;
  *message.mutable_adapters() = report;
  const absl::MutexLock lock(&mutex_);
  adapters_ = report;
  Broadcast(message);
}

void CacheFeed::PostUsage(const v1::UsageReport& report) {
  v1::WatchResponse message;
  *message.add_usage() = report;
  const absl::MutexLock lock(&mutex_);
  usage_.Post(report);
  Broadcast(message);
}

int CacheFeed::ForgetConversation(std::string_view tenant, std::string_view conversation_id) {
  const absl::MutexLock lock(&mutex_);
  const std::optional<TurnRecord> record = records_.Take(tenant, conversation_id);
  return record ? AnnounceForgotten({&*record, 1}) : 0;
}

int CacheFeed::ForgetIf(const RecordFilter& filter) {
  const absl::MutexLock lock(&mutex_);
  return AnnounceForgotten(records_.TakeIf(filter));
}

void CacheFeed::WhenRecordsSynced(std::function<void(Status)> done) {
  if (absl::ReleasableMutexLock lock(&mutex_); records_.has_file()) {
    records_.WhenSynced(std::move(done));
  } else {
    lock.Release();
    done(OkStatus());
  }
}

Purges CacheFeed::NotePurges(const Purges& purges) {
  const absl::MutexLock lock(&mutex_);
  MergePurges(purges, purges_);
  Pages pages;
  pages.AddPurges(purges);
  Broadcast(pages);
  return purges_;
}

int CacheFeed::AnnounceForgotten(std::span<const TurnRecord> records) {
  Pages pages;
  for (const TurnRecord& record : records) pages.AddForgotten(record);
  Broadcast(pages);
  return records.size();
}

void CacheFeed::Close() {
  const absl::MutexLock lock(&mutex_);
  closed_ = true;
  for (const Watcher& watcher : std::exchange(watchers_, {})) watcher.outbox->Close(FeedClosed());
}

void CacheFeed::Broadcast(const Pages& pages) {
  for (const v1::WatchResponse& message : pages.messages()) Broadcast(message);
}

void CacheFeed::Broadcast(const v1::WatchResponse& message) {
  last_broadcast_ = std::chrono::steady_clock::now();
  for (auto watcher = watchers_.begin(); watcher != watchers_.end();) {
    watcher = Send(*watcher, message) ? watcher + 1 : watchers_.erase(watcher);
  }
}

bool CacheFeed::Send(Watcher& watcher, v1::WatchResponse message) {
  message.set_sequence(watcher.next_sequence++);
  *message.mutable_load() = ToWire(load_);
  message.mutable_load()->set_draining(drain_changes_ % 2 == 1);
  message.mutable_load()->set_drain_changes(drain_changes_);
  return watcher.outbox->Send(std::move(message));
}

}  // namespace reprise
