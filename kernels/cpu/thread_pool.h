#pragma once

#include <atomic>
#include <span>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"

namespace reprise::cpu {

// Shares loops between the calling thread and helpers. Each starts on a part of its own, which it
// streams from end to end, and then takes from the others. So a helper that has no core holds
// nobody up. They sleep within microseconds of running out.
class ThreadPool {
 public:
  using Body = absl::FunctionRef<void(int begin, int end)>;

  // `threads` counts the caller.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return static_cast<int>(shares_.size()); }

  // Calls `body` on disjoint ranges that cover [0, count), and returns when all have returned. For
  // one caller at a time.
  void ForRanges(int count, Body body);

  // The same over a grid, where no range crosses from one line to the next.
  void ForGrid(int lines, int count, absl::FunctionRef<void(int line, int begin, int end)> body);

  // Names memory that a later loop will stream, in the order of its items. Until then, a thread
  // that waits fetches the start of its own part. Only a hint: the memory need not stay valid.
  void Anticipate(std::span<const std::byte> memory);

 private:
  static constexpr int kCacheLine = 64;

  struct alignas(8) Items {
    int begin = 0;
    int end = 0;
  };
  // What is left of one thread's part of the loop. It takes from the front, and others from the
  // back.
  struct alignas(kCacheLine) Share {
    std::atomic<Items> unclaimed;
    // What that thread has fetched ahead. No other touches these.
    alignas(kCacheLine) const std::byte* anticipated = nullptr;
    int64_t fetched = 0;
  };

  template <typename Condition>
  int WaitUntil(int thread, const std::atomic<int>& counter, Condition condition);
  // Returns false if there is nothing more to fetch.
  bool FetchAhead(int thread);
  void Help(int thread);
  void Work(int thread);
  void Drain(Share& share, bool own);

  std::vector<Share> shares_;
  alignas(kCacheLine) std::atomic<int> loops_begun_ = 0;
  std::atomic<bool> stopping_ = false;
  std::atomic<const std::byte*> anticipated_ = nullptr;
  std::atomic<int64_t> anticipated_part_ = 0;  // Bytes for each thread.
  // A thread may read this only while it holds a claim, which keeps the loop from ending.
  const Body* body_ = nullptr;
  alignas(kCacheLine) std::atomic<int> unfinished_ = 0;
  alignas(kCacheLine) std::vector<std::jthread> helpers_;
};

}  // namespace reprise::cpu
