#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/task_queue.h"
#include "worker/cache/tiers/error_count.h"
#include "worker/cache/tiers/record_file.h"

namespace reprise {

// A worker's conversation records. Once it is open, each change is also logged to a file, by a
// thread of its own, so no other call waits for the disk or fails. A change that cannot be logged
// is made up for as soon as the file can be written again. For one thread at a time.
class RecordStore {
 public:
  explicit RecordStore(size_t capacity) : records_(capacity) {}
  // Waits for the file to be up to date, if it can be.
  ~RecordStore();

  // Takes in the records of a folder that this worker has locked. `own` is the worker's. Fails if
  // there is a file that cannot be read.
  Status Open(const std::filesystem::path& folder, const RecordOrigin& own);
  const RecordOrigin& origin() const { return origin_; }

  // These are as in RecordTable. After TakeIf the file has no trace of any record that has gone.
  std::optional<TurnRecord> Put(const TurnRecord& record);
  std::optional<TurnRecord> Take(std::string_view tenant, std::string_view conversation_id);
  std::vector<TurnRecord> TakeIf(const RecordFilter& filter);
  const TurnRecord* Find(std::string_view tenant, std::string_view conversation_id) const {
    return records_.Find(tenant, conversation_id);
  }
  void ForEach(const std::function<void(const TurnRecord&)>& visit) const {
    records_.ForEach(visit);
  }

  bool has_file() const { return writer_.has_value(); }
  // Needs a file. Calls `done`, on another thread, when the file has every change so far for good,
  // or with the error that prevents it. Calls of `done` come one at a time.
  void WhenSynced(std::function<void(Status)> done);

 private:
  void Log(const TurnRecord& entry);
  void LogRemoval(const TurnRecord& record);
  void Rewrite();
  void NoteWrite(const Status& status);

  ConversationRecords records_;
  RecordOrigin origin_;
  size_t rewritten_entries_ = 0;  // At the last rewrite, and since then.
  size_t appended_entries_ = 0;
  bool may_have_traces_ = false;       // Of records that have gone.
  std::atomic<bool> in_step_ = false;  // The file has every change that the writer has come to.
  std::optional<RecordFile> file_;     // These three belong to the writer's thread.
  Status last_write_;
  ErrorCount errors_{"conversation records were not stored"};
  std::optional<TaskQueue> writer_;
};

}  // namespace reprise
