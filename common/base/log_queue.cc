#include "common/base/log_queue.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <climits>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

namespace reprise {
namespace {

constexpr size_t kMostWaitingBytes = 256 << 10;
constexpr std::chrono::seconds kFlushPatience(2);

bool WriteToStandardError(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(STDERR_FILENO, bytes.data(), bytes.size());
    if (count >= 0) {
      bytes.remove_prefix(count);
    } else if (errno == EAGAIN) {  // Another process has made the descriptor nonblocking.
      pollfd room = {.fd = STDERR_FILENO, .events = POLLOUT};
      poll(&room, 1, -1);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

class LogQueue {
 public:
  // Never destroyed: other threads may still log while the process exits.
  static LogQueue& Get() {
    static auto* const queue = new LogQueue;
    return *queue;
  }

  void Push(std::string_view line) {
    const std::lock_guard lock(mutex_);
    if (waiting_bytes_ >= kMostWaitingBytes) {
      ++dropped_;
      ++gap_;
      return;
    }
    if (queued_++ == 0) StartWriter();
    waiting_bytes_ += lines_.emplace_back(line).size();
    has_lines_.notify_one();
  }

  void Flush() {
    std::unique_lock lock(mutex_);
    for (const int64_t target = queued_; settled_ < target;) {
      const int64_t before = settled_;
      if (!progressed_.wait_for(lock, kFlushPatience, [&] { return settled_ > before; })) return;
    }
  }

  int64_t dropped() {
    const std::lock_guard lock(mutex_);
    return dropped_;
  }

  int64_t TakeGap() {
    const std::lock_guard lock(mutex_);
    return waiting_bytes_ < kMostWaitingBytes / 2 ? std::exchange(gap_, 0) : 0;
  }

 private:
  // The thread inherits a mask that blocks every signal. Programs wait for theirs with sigwait or
  // signalfd, and one that came to this thread would end the process instead.
  void StartWriter() {
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    std::thread([this] { WriteForEver(); }).detach();
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    std::atexit(FlushLogs);
  }

  [[noreturn]] void WriteForEver() {
    std::unique_lock lock(mutex_);
    while (true) {
      has_lines_.wait(lock, [&] { return !lines_.empty(); });
      // A pipe keeps a write of up to PIPE_BUF in one piece, so processes do not mix their lines.
      std::string batch;
      int count = 0;
      while (!lines_.empty() && (count == 0 || batch.size() + lines_.front().size() <= PIPE_BUF)) {
        batch += lines_.front();
        lines_.pop_front();
        ++count;
      }
      lock.unlock();
      const bool written = WriteToStandardError(batch);
      lock.lock();
      if (!written) dropped_ += count;
      waiting_bytes_ -= batch.size();
      settled_ += count;
      progressed_.notify_all();
    }
  }

  std::mutex mutex_;  // Guards all that follows.
  std::condition_variable has_lines_;
  std::condition_variable progressed_;
  std::deque<std::string> lines_;
  size_t waiting_bytes_ = 0;  // With those that are being written.
  int64_t queued_ = 0;
  int64_t settled_ = 0;  // Of the lines queued, those whose write has returned.
  int64_t dropped_ = 0;
  int64_t gap_ = 0;
};

}  // namespace

void QueueLogLine(std::string_view line) { LogQueue::Get().Push(line); }
void FlushLogs() { LogQueue::Get().Flush(); }
int64_t DroppedLogLines() { return LogQueue::Get().dropped(); }
int64_t TakeLogGap() { return LogQueue::Get().TakeGap(); }

}  // namespace reprise
