#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/time/time.h"
#include "reprise/v1/worker.pb.h"

namespace reprise {

// Counts against a quota for each minute. What is spent leaks away at that rate, and a minute's
// worth fills it. Each scheduler has a copy, and the copies follow each other through reports.
// Without a quota it counts nothing. Not thread-safe.
class Meter {
 public:
  double level() const { return level_; }
  // What is left to spend. It is negative for a debt.
  double room() const { return static_cast<double>(per_minute_) - level_; }
  absl::Duration TimeToLeak(double amount) const {
    return absl::Ceil(absl::Minutes(amount / static_cast<double>(per_minute_)),
                      absl::Milliseconds(1));
  }
  bool has_news() const { return unreported_ > 0; }

  void SetQuota(std::optional<int64_t> per_minute) {
    per_minute_ = per_minute.value_or(0);
    if (per_minute_ == 0) level_ = 0;
  }

  void Leak(absl::Time now) {
    if (now <= leaked_at_) return;
    level_ = Aged(level_, now - std::exchange(leaked_at_, now));
  }

  void Spend(int64_t amount) {
    if (per_minute_ == 0) return;
    level_ += static_cast<double>(amount);
    unreported_ += amount;
  }

  void Report(v1::UsageReport::Meter& report) {
    report.set_per_minute(per_minute_);
    report.set_level(level_);
    report.set_spent(std::exchange(unreported_, 0));
  }

  // Takes another scheduler's report, of `age`. Its spending is added only if its report before was
  // heard too. Otherwise nobody knows what the two levels have in common, and the higher holds.
  void Hear(const v1::UsageReport::Meter& report, bool follows, absl::Duration age) {
    if (report.per_minute() <= 0) return;
    if (level_ == 0) per_minute_ = report.per_minute();
    level_ = follows ? level_ + static_cast<double>(report.spent())
                     : std::max(level_, Aged(report.level(), age));
  }

 private:
  double Aged(double level, absl::Duration age) const {
    if (level == 0) return 0;
    return std::max(0.0, level - absl::ToDoubleMinutes(age) * static_cast<double>(per_minute_));
  }

  int64_t per_minute_ = 0;
  double level_ = 0;
  int64_t unreported_ = 0;
  absl::Time leaked_at_ = absl::InfinitePast();
};

}  // namespace reprise
