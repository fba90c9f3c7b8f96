#include "scheduler/tenants/fair_executor.h"

namespace reprise {

FairExecutor::FairExecutor(int threads) {
  for (int i = 0; i < threads; ++i) {
    threads_.emplace_back([this] {
      while (const std::optional<Task> task = Next()) task->work();
    });
  }
}

void FairExecutor::Post(const Tenant& tenant, int64_t priority, size_t bytes,
                        std::function<void()> work) {
  absl::ReleasableMutexLock lock(&mutex_);
  if (stopped_) {
    lock.Release();
    work();
    return;
  }
  queue_.Push(tenant, priority, {.tenant = tenant.name, .bytes = bytes, .work = std::move(work)});
  changed_.Signal();
}

void FairExecutor::Stop() {
  {
    absl::MutexLock lock(&mutex_);
    stopped_ = true;
    changed_.SignalAll();
  }
  threads_.clear();
}

std::optional<FairExecutor::Task> FairExecutor::Next() {
  constexpr double kBytesOfAnEmptyTask = 1024;
  absl::MutexLock lock(&mutex_);
  while (queue_.size() == 0 && !stopped_) changed_.Wait(&mutex_);
  std::optional<Task> task = queue_.Take(1, [](const Task&) { return true; });
  if (task) queue_.Charge(task->tenant, static_cast<double>(task->bytes) + kBytesOfAnEmptyTask);
  return task;
}

}  // namespace reprise
