#pragma once

#include <deque>
#include <functional>
#include <thread>
#include <utility>
#include <vector>

#include "absl/synchronization/mutex.h"

namespace reprise {

// Threads that start tasks in the order given. Destroying it runs those that remain. Thread-safe.
class TaskQueue {
 public:
  explicit TaskQueue(int threads) {
    for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { Work(); });
  }
  ~TaskQueue() {
    const absl::MutexLock lock(&mutex_);
    closing_ = true;
  }

  void Post(std::function<void()> task) {
    const absl::MutexLock lock(&mutex_);
    tasks_.push_back(std::move(task));
  }

  size_t backlog() const {
    const absl::MutexLock lock(&mutex_);
    return tasks_.size();
  }

 private:
  void Work() {
    while (const std::function<void()> task = Next()) task();
  }

  std::function<void()> Next() {
    const absl::MutexLock lock(&mutex_, absl::Condition(this, &TaskQueue::HasNews));
    if (tasks_.empty()) return nullptr;
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    return task;
  }

  bool HasNews() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return closing_ || !tasks_.empty(); }

  mutable absl::Mutex mutex_;
  std::deque<std::function<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace reprise
