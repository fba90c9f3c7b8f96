#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <utility>

#include "common/base/status.h"

namespace reprise {

// A value that is made by the first thread to ask for it. Thread-safe.
template <typename T>
class Lazy {
 public:
  explicit Lazy(std::function<StatusOr<T>()> make) : make_(std::move(make)) {}

  // Whether Get would return at once.
  bool ready() const { return ready_; }

  const StatusOr<T>& Get() {
    std::call_once(once_, [this] {
      value_ = std::exchange(make_, nullptr)();
      ready_ = true;
    });
    return value_;
  }

 private:
  std::function<StatusOr<T>()> make_;
  std::once_flag once_;
  std::atomic<bool> ready_ = false;
  StatusOr<T> value_;
};

}  // namespace reprise
