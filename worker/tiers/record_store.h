#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/task_queue.h"
#include "worker/tiers/error_count.h"
#include "worker/tiers/record_file.h"

namespace reprise {

// A worker's conversation records. Once it is open, each change is also logged to a file, by a
// thread of its own, so no other call waits for the disk or fails. Where a removal cannot be
// logged, the whole file goes. For one thread at a time.
class RecordStore {
 public:
  explicit RecordStore(size_t capacity) : records_(capacity) {}
  // Waits for the file to be up to date, if it can be.
  ~RecordStore();

  // Takes in the records of a folder that this worker has locked. `kind` is ChunkKind::Hash.
  void Open(const std::filesystem::path& folder, uint64_t kind);

  // These are as in RecordTable. After TakeIf the file has no trace of any record that has gone.
  std::optional<TurnRecord> Put(const TurnRecord& record);
  std::optional<TurnRecord> Take(std::string_view tenant, std::string_view conversation_id);
  std::vector<TurnRecord> TakeIf(const RecordFilter& filter);
  void ForEach(const std::function<void(const TurnRecord&)>& visit) const {
    records_.ForEach(visit);
  }

  // Calls `done`, perhaps on another thread, when the records taken so far are gone for good, or
  // with the error that keeps them. Any thread may call it.
  void WhenRemoved(std::function<void(Status)> done);

 private:
  // What becomes of the file if a change to it fails.
  enum class OnFailure { kKeep, kRemove };

  void Log(const TurnRecord& entry, OnFailure on_failure);
  void Rewrite(OnFailure on_failure);

  ConversationRecords records_;
  size_t rewritten_entries_ = 0;  // At the last rewrite, and since then.
  size_t appended_entries_ = 0;
  std::atomic<bool> in_step_ = false;  // The file has every change that the writer has come to.
  std::optional<RecordFile> file_;     // These two belong to the writer's thread.
  ErrorCount errors_{"conversation records were not stored"};
  std::optional<TaskQueue> writer_;
};

}  // namespace reprise
