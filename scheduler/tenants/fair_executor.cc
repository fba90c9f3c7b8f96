#include "scheduler/tenants/fair_executor.h"

#include <algorithm>

namespace reprise {

FairExecutor::FairExecutor(int threads) : room_for_large_(std::max(1, threads - 1)) {
  for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { Work(); });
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

void FairExecutor::Work() {
  while (const std::optional<Task> task = Next()) {
    task->work();
    if (!task->IsLarge()) continue;
    absl::MutexLock lock(&mutex_);
    ++room_for_large_;
    changed_.Signal();
  }
}

std::optional<FairExecutor::Task> FairExecutor::Next() {
  constexpr int kWindow = 64;
  constexpr double kBytesOfAnEmptyTask = 1024;
  absl::MutexLock lock(&mutex_);
  while (true) {
    const bool takes_large = room_for_large_ > 0;
    std::optional<Task> task =
        queue_.Take(kWindow, [&](const Task& next) { return takes_large || !next.IsLarge(); });
    if (task) {
      room_for_large_ -= task->IsLarge();
      queue_.Charge(task->tenant, static_cast<double>(task->bytes) + kBytesOfAnEmptyTask);
    }
    if (task || stopped_) return task;
    changed_.Wait(&mutex_);
  }
}

}  // namespace reprise
