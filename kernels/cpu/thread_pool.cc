#include "kernels/cpu/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>

namespace reprise::cpu {
namespace {

// Longer than the gaps between a step's loops, and about the cost of sleeping and being woken.
constexpr std::chrono::microseconds kSpinTime{40};
// Fits any core's second-level cache, and is more than a thread has time to fetch between loops.
constexpr int64_t kMostBytesAhead = 256 << 10;
// About what memory delivers in one Pause. A core drops prefetches that come faster.
constexpr int64_t kBytesBetweenPolls = 512;

void Pause() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");  // Most cores take no time over `yield`.
#endif
}

}  // namespace

ThreadPool::ThreadPool(int threads) : shares_(threads) {
  for (int thread = 1; thread < threads; ++thread) {
    helpers_.emplace_back(&ThreadPool::Help, this, thread);
  }
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  ++loops_begun_;
  loops_begun_.notify_all();
}

template <typename Condition>
int ThreadPool::WaitUntil(int thread, const std::atomic<int>& counter, Condition condition) {
  std::optional<std::chrono::steady_clock::time_point> stop_spinning;
  for (;; Pause()) {
    const int value = counter.load();
    if (condition(value)) return value;
    if (FetchAhead(thread)) continue;
    const auto now = std::chrono::steady_clock::now();
    if (!stop_spinning) stop_spinning = now + kSpinTime;
    if (now > *stop_spinning) counter.wait(value);
  }
}

void ThreadPool::Anticipate(std::span<const std::byte> memory) {
  anticipated_.store(memory.data(), std::memory_order_relaxed);
  anticipated_part_.store(std::ssize(memory) / threads(), std::memory_order_relaxed);
}

bool ThreadPool::FetchAhead(int thread) {
  Share& share = shares_[thread];
  const std::byte* memory = anticipated_.load(std::memory_order_relaxed);
  const int64_t part = anticipated_part_.load(std::memory_order_relaxed);
  if (std::exchange(share.anticipated, memory) != memory) share.fetched = 0;
  if (share.fetched >= std::min(part, kMostBytesAhead)) return false;
  for (const int64_t end = share.fetched + kBytesBetweenPolls; share.fetched < end;
       share.fetched += kCacheLine) {
    __builtin_prefetch(memory + thread * part + share.fetched, 0, 2);
  }
  return true;
}

void ThreadPool::ForRanges(int count, Body body) {
  if (count == 0) return;
  if (count == 1 || threads() == 1) return body(0, count);
  body_ = &body;
  unfinished_.store(count, std::memory_order_relaxed);
  const auto bound = [&](int64_t thread) { return static_cast<int>(count * thread / threads()); };
  for (int thread = 0; thread < threads(); ++thread) {
    shares_[thread].unclaimed.store({bound(thread), bound(thread + 1)}, std::memory_order_release);
  }
  ++loops_begun_;
  loops_begun_.notify_all();
  Work(0);
  WaitUntil(0, unfinished_, [](int left) { return left == 0; });
}

void ThreadPool::ForGrid(int lines, int count,
                         absl::FunctionRef<void(int line, int begin, int end)> body) {
  ForRanges(lines * count, [&](int begin, int end) {
    for (int line = begin / count; line * count < end; ++line) {
      body(line, std::max(0, begin - line * count), std::min(count, end - line * count));
    }
  });
}

void ThreadPool::Help(int thread) {
  for (int seen = 0; !stopping_;) {
    seen = WaitUntil(thread, loops_begun_, [seen](int begun) { return begun != seen; });
    Work(thread);
  }
}

void ThreadPool::Work(int thread) {
  for (int i = 0; i < threads(); ++i) Drain(shares_[(thread + i) % threads()], /*own=*/i == 0);
}

void ThreadPool::Drain(Share& share, bool own) {
  int finished = 0;
  for (Items left = share.unclaimed; left.begin < left.end; left = share.unclaimed) {
    // Long ranges first, and short ones last, to finish together.
    const int size = std::max(1, (left.end - left.begin) / 2);
    const int cut = own ? left.begin + size : left.end - size;
    Items taken = {left.begin, cut};
    Items rest = {cut, left.end};
    if (!own) std::swap(taken, rest);
    if (!share.unclaimed.compare_exchange_weak(left, rest)) continue;
    (*body_)(taken.begin, taken.end);
    finished += size;
  }
  if (finished > 0 && unfinished_.fetch_sub(finished) == finished) unfinished_.notify_one();
}

}  // namespace reprise::cpu
