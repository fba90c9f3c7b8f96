// How a launcher asks a server that it has started for signs of life and for metrics, with no port
// that others could reach. The server inherits one end of a socket pair as --status-fd.
//
// A question is one byte. An answer is text that ends with a zero byte: the metrics if they were
// asked for, and otherwise empty. Every answer is a sign of life, so a stuck server gives none.
#pragma once

#include <optional>
#include <string>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"
#include "common/base/unique_fd.h"
#include "common/net/vitals.h"

namespace reprise::net {

// The server's end. It answers on a thread of its own, where `is_alive` may block.
class StatusAnswerer {
 public:
  // Takes over `fd`. Does nothing for -1, which stands for no launcher.
  StatusAnswerer(int fd, Vitals vitals);
  ~StatusAnswerer();

 private:
  void Run();

  const UniqueFd socket_;
  const Vitals vitals_;
  absl::Notification stopping_;
  std::jthread thread_;
};

// The launcher's end. Thread-safe, and only AwaitMetrics blocks.
class StatusAsker {
 public:
  explicit StatusAsker(UniqueFd socket) : socket_(std::move(socket)) {}

  // Whether the server has answered anything since the call before. Asks it again.
  bool TakePulse();

  // Returns false if it has yet to answer the request before, and so is not worth waiting for.
  bool RequestMetrics();
  // The answer to the last request, or nothing if it has not come by `deadline`.
  std::optional<std::string> AwaitMetrics(absl::Time deadline);

 private:
  void Ask(char question) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Receive() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const UniqueFd socket_;
  absl::Mutex mutex_;
  std::string unanswered_ ABSL_GUARDED_BY(mutex_);  // Questions, oldest first.
  std::string input_ ABSL_GUARDED_BY(mutex_);
  std::optional<std::string> metrics_ ABSL_GUARDED_BY(mutex_);
  bool has_heard_ ABSL_GUARDED_BY(mutex_) = false;
  bool has_ended_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace reprise::net
