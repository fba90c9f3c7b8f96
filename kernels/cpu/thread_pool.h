#pragma once

#include <atomic>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"

namespace reprise::cpu {

// Shares loops between the calling thread and helpers. Threads claim work as they get to it, so a
// helper that has no core holds nobody up, and they sleep within microseconds of running out.
class ThreadPool {
 public:
  using Body = absl::FunctionRef<void(int begin, int end)>;

  // `threads` counts the caller.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return threads_; }

  // Calls `body` on disjoint ranges that cover [0, count), and returns when all have returned. For
  // one caller at a time.
  void ForRanges(int count, Body body);

  // The same over a grid, where no range crosses from one line to the next.
  void ForGrid(int lines, int count, absl::FunctionRef<void(int line, int begin, int end)> body);

 private:
  static constexpr int kStopping = -1;
  static constexpr int kCacheLine = 64;

  void RunUnclaimed();

  const int threads_;
  // A thread may read these two only while it holds a claim, which keeps the loop from ending.
  int count_ = 0;
  const Body* body_ = nullptr;
  alignas(kCacheLine) std::atomic<int> unclaimed_ = 0;
  alignas(kCacheLine) std::atomic<int> unfinished_ = 0;
  std::vector<std::jthread> helpers_;
};

}  // namespace reprise::cpu
