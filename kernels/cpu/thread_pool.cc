#include "kernels/cpu/thread_pool.h"

#include <algorithm>
#include <chrono>

namespace reprise::cpu {
namespace {

// Longer than the gaps between a step's loops, and about the cost of sleeping and being woken.
constexpr std::chrono::microseconds kSpinTime{40};

template <typename Condition>
int WaitUntil(const std::atomic<int>& counter, Condition condition) {
  const auto stop_spinning = std::chrono::steady_clock::now() + kSpinTime;
  while (true) {
    const int value = counter.load();
    if (condition(value)) return value;
    if (std::chrono::steady_clock::now() > stop_spinning) counter.wait(value);
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }
}

}  // namespace

ThreadPool::ThreadPool(int threads) : threads_(threads) {
  for (int i = 1; i < threads; ++i) {
    helpers_.emplace_back([this] {
      while (WaitUntil(unclaimed_, [](int left) { return left != 0; }) != kStopping) RunUnclaimed();
    });
  }
}

ThreadPool::~ThreadPool() {
  unclaimed_ = kStopping;
  unclaimed_.notify_all();
}

void ThreadPool::ForRanges(int count, Body body) {
  if (count == 0) return;
  if (count == 1 || threads_ == 1) return body(0, count);
  count_ = count;
  body_ = &body;
  unfinished_ = count;
  unclaimed_ = count;
  unclaimed_.notify_all();
  RunUnclaimed();
  WaitUntil(unfinished_, [](int left) { return left == 0; });
}

void ThreadPool::ForGrid(int lines, int count,
                         absl::FunctionRef<void(int line, int begin, int end)> body) {
  ForRanges(lines * count, [&](int begin, int end) {
    for (int line = begin / count; line * count < end; ++line) {
      body(line, std::max(0, begin - line * count), std::min(count, end - line * count));
    }
  });
}

void ThreadPool::RunUnclaimed() {
  for (int left = unclaimed_; left > 0; left = unclaimed_) {
    // Long ranges first, which stream memory well, and short ones last, to finish together.
    const int size = std::max(1, left / (2 * threads_));
    if (!unclaimed_.compare_exchange_weak(left, left - size)) continue;
    (*body_)(count_ - left, count_ - left + size);
    if (unfinished_.fetch_sub(size) == size) unfinished_.notify_one();
  }
}

}  // namespace reprise::cpu
