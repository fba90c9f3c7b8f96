#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

#include "common/base/log.h"
#include "common/base/status.h"

namespace reprise {

// Counts errors of one kind, and logs the first, second, fourth and so on, since a failing disk
// fails often. Not thread-safe.
class ErrorCount {
 public:
  // `message` outlives the count.
  explicit ErrorCount(std::string_view message) : message_(message) {}

  // OK does not count.
  void Note(const Status& status) {
    if (status.ok() || !std::has_single_bit<uint64_t>(++count_)) return;
    LogWarning(message_, {{"error", status}, {"count", count_}});
  }

  int64_t count() const { return count_; }

 private:
  const std::string_view message_;
  int64_t count_ = 0;
};

}  // namespace reprise
