#include "common/net/status_socket.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <string_view>

#include "absl/time/clock.h"

namespace reprise::net {
namespace {

constexpr char kAskForLife = 'l';
constexpr char kAskForMetrics = 'm';

}  // namespace

StatusAnswerer::StatusAnswerer(int fd, Vitals vitals) : socket_(fd), vitals_(std::move(vitals)) {
  if (socket_) thread_ = std::jthread(&StatusAnswerer::Run, this);
}

StatusAnswerer::~StatusAnswerer() {
  stopping_.Notify();
  if (socket_) shutdown(socket_.get(), SHUT_RDWR);
}

void StatusAnswerer::Run() {
  for (char question = 0; TEMP_FAILURE_RETRY(read(socket_.get(), &question, 1)) == 1;) {
    while (!vitals_.is_alive()) {
      if (stopping_.WaitForNotificationWithTimeout(absl::Milliseconds(100))) return;
    }
    const std::string answer = (question == kAskForMetrics ? vitals_.metrics() : "") + '\0';
    for (std::string_view rest = answer; !rest.empty();) {
      const ssize_t sent =
          TEMP_FAILURE_RETRY(send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL));
      if (sent < 0) return;
      rest.remove_prefix(sent);
    }
  }
}

bool StatusAsker::TakePulse() {
  const absl::MutexLock lock(&mutex_);
  Receive();
  if (unanswered_.empty()) Ask(kAskForLife);
  return std::exchange(has_heard_, false);
}

bool StatusAsker::RequestMetrics() {
  const absl::MutexLock lock(&mutex_);
  Receive();
  if (unanswered_.find(kAskForMetrics) != std::string::npos) return false;
  metrics_.reset();
  Ask(kAskForMetrics);
  return true;
}

std::optional<std::string> StatusAsker::AwaitMetrics(absl::Time deadline) {
  while (true) {
    {
      const absl::MutexLock lock(&mutex_);
      Receive();
      if (metrics_ || has_ended_ || absl::Now() >= deadline) return std::exchange(metrics_, {});
    }
    // The wait is short because TakePulse may be the one to read the answer.
    pollfd readable = {.fd = socket_.get(), .events = POLLIN};
    poll(&readable, 1, /*timeout=*/10);
  }
}

void StatusAsker::Ask(char question) {
  if (send(socket_.get(), &question, 1, MSG_DONTWAIT | MSG_NOSIGNAL) == 1) unanswered_ += question;
}

void StatusAsker::Receive() {
  std::array<char, 16 << 10> block;
  ssize_t size = 0;
  while ((size = recv(socket_.get(), block.data(), block.size(), MSG_DONTWAIT)) > 0) {
    input_.append(block.data(), size);
    has_heard_ = true;
  }
  if (size == 0) has_ended_ = true;
  while (!unanswered_.empty()) {
    const size_t end = input_.find('\0');
    if (end == std::string::npos) return;
    if (unanswered_.front() == kAskForMetrics) metrics_ = input_.substr(0, end);
    unanswered_.erase(0, 1);
    input_.erase(0, end + 1);
  }
}

}  // namespace reprise::net
