#include "worker/tiers/record_store.h"

#include <utility>

namespace reprise {
namespace {

// The file is rewritten when it has this many entries more than twice the records.
constexpr size_t kSpareEntries = 1024;
// While the disk fails, rewrites are tried so seldom that a change pays for this many records.
constexpr size_t kRecordsPerChange = 8;

}  // namespace

RecordStore::~RecordStore() {
  if (writer_ && !in_step_) Rewrite(OnFailure::kKeep);
}

void RecordStore::Open(const std::filesystem::path& folder, uint64_t kind) {
  if (const Status status = file_.emplace(folder, kind).Replay(records_); !status.ok()) {
    LogWarning("some conversation records are lost", {{"error", status}});
  }
  writer_.emplace(1);
  Rewrite(OnFailure::kKeep);
}

std::optional<TurnRecord> RecordStore::Put(const TurnRecord& record) {
  std::optional<TurnRecord> oldest = records_.Put(record);  // A replay drops the same one.
  Log(record, OnFailure::kKeep);
  return oldest;
}

std::optional<TurnRecord> RecordStore::Take(std::string_view tenant,
                                            std::string_view conversation_id) {
  std::optional<TurnRecord> record = records_.Take(tenant, conversation_id);
  if (record) {
    Log({.tenant = record->tenant, .conversation_id = record->conversation_id}, OnFailure::kRemove);
  }
  return record;
}

std::vector<TurnRecord> RecordStore::TakeIf(const RecordFilter& filter) {
  std::vector<TurnRecord> taken = records_.TakeIf(filter);
  if (writer_ && rewritten_entries_ + appended_entries_ > records_.size()) {
    Rewrite(OnFailure::kRemove);
  }
  return taken;
}

void RecordStore::Log(const TurnRecord& entry, OnFailure on_failure) {
  if (!writer_) return;
  ++appended_entries_;
  if (rewritten_entries_ + appended_entries_ > 2 * records_.size() + kSpareEntries ||
      (!in_step_ && appended_entries_ * kRecordsPerChange > records_.size())) {
    Rewrite(on_failure);
    return;
  }
  std::string bytes;
  RecordFile::Encode(entry, bytes);
  writer_->Post([this, on_failure, bytes = std::move(bytes)] {
    const Status status = file_->Append(bytes);
    if (!status.ok() && on_failure == OnFailure::kRemove) file_->Remove().IgnoreError();
    in_step_ = status.ok();
    errors_.Note(status);
  });
}

void RecordStore::Rewrite(OnFailure on_failure) {
  std::string bytes;
  ForEach([&](const TurnRecord& record) { RecordFile::Encode(record, bytes); });
  rewritten_entries_ = records_.size();
  appended_entries_ = 0;
  writer_->Post([this, on_failure, bytes = std::move(bytes)] {
    Status status = file_->Replace(bytes);
    if (!status.ok() && on_failure == OnFailure::kRemove && file_->Remove().ok()) {
      status = file_->Replace(bytes);  // On a full disk there may be room now.
    }
    in_step_ = status.ok();
    errors_.Note(status);
  });
}

void RecordStore::WhenRemoved(std::function<void(Status)> done) {
  if (!writer_) {
    done(OkStatus());
    return;
  }
  writer_->Post([this, done = std::move(done)] {
    Status status = in_step_ ? OkStatus() : file_->Remove();
    status.Update(file_->Sync());
    done(status);
  });
}

}  // namespace reprise
