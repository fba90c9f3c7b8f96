#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "scheduler/tenants/fair_queue.h"

namespace reprise {

// A fixed set of threads for work that is too slow for a transport's own, shared among tenants by
// the bytes that their tasks handle. Large tasks, which can take seconds, leave one thread free for
// the rest. Thread-safe.
class FairExecutor {
 public:
  explicit FairExecutor(int threads);
  ~FairExecutor() { Stop(); }

  void Post(const Tenant& tenant, int64_t priority, size_t bytes, std::function<void()> work);

  // Returns when all that was posted has run. Later tasks run within Post.
  void Stop();

 private:
  struct Task {
    std::string tenant;
    size_t bytes = 0;
    std::function<void()> work;

    bool IsLarge() const { return bytes > (1 << 20); }
  };

  void Work();
  // Blocks. Empty once stopped with nothing left that this thread may take.
  std::optional<Task> Next();

  absl::Mutex mutex_;
  absl::CondVar changed_;
  FairQueue<Task> queue_ ABSL_GUARDED_BY(mutex_);
  int room_for_large_ ABSL_GUARDED_BY(mutex_);
  bool stopped_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace reprise
