#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "common/base/status.h"
#include "common/chat/chat_options.h"
#include "reprise/v1/worker.pb.h"

namespace reprise {

class FairExecutor;
class WorkerClient;
struct ServedModel;

// Fetches each fingerprint's text files once, from the first worker that has it. Thread-safe.
class ModelCatalog {
 public:
  // Files are parsed on `executor`.
  ModelCatalog(FairExecutor& executor, const ChatOptions& options)
      : executor_(executor), options_(options) {}

  // The model that `description` names. Null while it is being fetched: ask again soon. An error
  // stands for a few seconds, and then the next caller's worker is asked.
  //
  // One fingerprint must mean one prompt for each request. So a worker is refused for as long as a
  // model with its fingerprint and other extra files is in use.
  StatusOr<std::shared_ptr<const ServedModel>> Find(const v1::WorkerDescription& description,
                                                    WorkerClient& client);

  // Forgets the models that nobody has used lately, and errors that have stood long enough.
  void Prune(absl::Time now);

  // The latest error that came from the files themselves, which no retry will mend.
  Status broken() const;

 private:
  using Key = std::pair<std::string, std::string>;  // The fingerprint, and extra_files_hash.

  struct Entry {
    StatusOr<std::shared_ptr<const ServedModel>> model = nullptr;
    absl::Time used_at;  // For an error: when it happened.
  };

  bool IsRivalInUse(const Key& key) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Fetch(const v1::WorkerDescription& description, WorkerClient& client);
  void Settle(const Key& key, StatusOr<std::shared_ptr<const ServedModel>> model);

  FairExecutor& executor_;
  const ChatOptions options_;
  mutable absl::Mutex mutex_;
  std::map<Key, Entry> entries_ ABSL_GUARDED_BY(mutex_);
  Status broken_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace reprise
