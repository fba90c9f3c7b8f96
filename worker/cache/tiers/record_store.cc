#include "worker/cache/tiers/record_store.h"

#include <utility>

namespace reprise {
namespace {

// The file is rewritten when it has this many entries more than twice the records.
constexpr size_t kSpareEntries = 1024;
// While the disk fails, rewrites are tried so seldom that a change pays for this many records.
constexpr size_t kRecordsPerChange = 8;

}  // namespace

RecordStore::~RecordStore() {
  if (writer_ && !in_step_) Rewrite();
}

Status RecordStore::Open(const std::filesystem::path& folder, const RecordOrigin& own) {
  origin_ = own;
  Status status = file_.emplace(folder, own).Replay(records_);
  if (!status.ok() && !absl::IsDataLoss(status)) return status;
  if (!status.ok()) LogWarning("some conversation records are lost", {{"error", status}});
  writer_.emplace(1);
  Rewrite();
  return OkStatus();
}

std::optional<TurnRecord> RecordStore::Put(const TurnRecord& record) {
  const TurnRecord* const earlier = Find(record.tenant, record.conversation_id);
  const bool replaces_stored = earlier != nullptr && !earlier->memory_only;
  std::optional<TurnRecord> oldest = records_.Put(record);
  // A replay lacks the records that stay in memory, so it would not drop the same one.
  if (oldest && !oldest->memory_only) LogRemoval(*oldest);
  if (!record.memory_only) {
    Log(record);
  } else if (replaces_stored) {
    LogRemoval(record);
  }
  return oldest;
}

std::optional<TurnRecord> RecordStore::Take(std::string_view tenant,
                                            std::string_view conversation_id) {
  std::optional<TurnRecord> record = records_.Take(tenant, conversation_id);
  if (record && !record->memory_only) {
    // Twice, so that damage to one entry does not bring the conversation back.
    LogRemoval(*record);
    LogRemoval(*record);
  }
  return record;
}

std::vector<TurnRecord> RecordStore::TakeIf(const RecordFilter& filter) {
  std::vector<TurnRecord> taken = records_.TakeIf(filter);
  if (writer_ && (!taken.empty() || may_have_traces_)) Rewrite();
  return taken;
}

void RecordStore::LogRemoval(const TurnRecord& record) {
  may_have_traces_ = true;
  Log({.tenant = record.tenant, .conversation_id = record.conversation_id});
}

void RecordStore::Log(const TurnRecord& entry) {
  if (!writer_) return;
  ++appended_entries_;
  if (rewritten_entries_ + appended_entries_ > 2 * records_.size() + kSpareEntries ||
      (!in_step_ && appended_entries_ * kRecordsPerChange > records_.size())) {
    Rewrite();
    return;
  }
  std::string bytes;
  RecordFile::Encode(entry, bytes);
  writer_->Post([this, bytes = std::move(bytes)] {
    if (in_step_) NoteWrite(file_->Append(bytes));  // Else the error that tells the cause stands.
  });
}

void RecordStore::Rewrite() {
  std::string bytes;
  ForEach([&](const TurnRecord& record) {
    if (!record.memory_only) RecordFile::Encode(record, bytes);
  });
  rewritten_entries_ = records_.size();
  appended_entries_ = 0;
  may_have_traces_ = false;
  writer_->Post([this, bytes = std::move(bytes)] { NoteWrite(file_->Replace(bytes)); });
}

void RecordStore::NoteWrite(const Status& status) {
  last_write_ = status;
  in_step_ = status.ok();
  errors_.Note(status);
}

void RecordStore::WhenSynced(std::function<void(Status)> done) {
  if (!in_step_) Rewrite();
  writer_->Post([this, done = std::move(done)] { done(in_step_ ? file_->Sync() : last_write_); });
}

}  // namespace reprise
