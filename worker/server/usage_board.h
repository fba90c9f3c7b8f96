#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <deque>

#include "reprise/v1/worker.pb.h"

namespace reprise {

// The latest report of each scheduler on its tenants' quotas, kept for schedulers that start later.
// Not thread-safe.
class UsageBoard {
 public:
  void Post(const v1::UsageReport& report) {
    const auto earlier = std::ranges::find(
        posts_, report.scheduler(), [](const Posted& post) { return post.report.scheduler(); });
    if (earlier != posts_.end()) {
      if (earlier->report.sequence() >= report.sequence()) return;  // Calls overtake each other.
      posts_.erase(earlier);
    }
    posts_.push_back({report, Clock::now()});
    if (posts_.size() > kMostSchedulers) posts_.pop_front();
  }

  void CopyTo(v1::WatchResponse& message) const {
    for (const auto& [report, at] : posts_) {
      v1::UsageReport& copy = *message.add_usage() = report;
      copy.set_age_ms((Clock::now() - at) / std::chrono::milliseconds(1));
    }
  }

 private:
  using Clock = std::chrono::steady_clock;
  struct Posted {
    v1::UsageReport report;
    Clock::time_point at;
  };

  // Each restart makes a new scheduler, and later reports take in what earlier ones said.
  static constexpr size_t kMostSchedulers = 32;

  std::deque<Posted> posts_;  // The oldest first.
};

}  // namespace reprise
