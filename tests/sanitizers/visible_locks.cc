// Shows Abseil's locks to ThreadSanitizer. The distribution's Abseil is not instrumented, so the
// sanitizer would take all that a Mutex guards for a race. Each definition here stands in for the
// library's, in gRPC's calls too, and wraps it in the sanitizer's annotations. The forms that take
// a timeout need none, since the library calls those that take a deadline.
#include <sanitizer/tsan_interface.h>

#include <mutex>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "tests/sanitizers/replaced.h"

namespace {

using reprise::Replaced;

constexpr unsigned kExclusive = 0;
constexpr unsigned kShared = __tsan_mutex_read_lock;

// Spans a call that takes `mutex`.
class Locking {
 public:
  Locking(absl::Mutex* mutex, unsigned flags) : mutex_(mutex), flags_(flags) {
    __tsan_mutex_pre_lock(mutex_, flags_);
  }
  ~Locking() { __tsan_mutex_post_lock(mutex_, flags_, 0); }

  bool Tried(bool succeeded) {
    if (!succeeded) flags_ |= __tsan_mutex_try_lock_failed;
    return succeeded;
  }

 private:
  absl::Mutex* mutex_;
  unsigned flags_;
};

// Spans a call that releases `mutex`, which is held exclusively, and takes it again.
Locking Waiting(absl::Mutex* mutex) {
  mutex->AssertHeld();
  __tsan_mutex_pre_unlock(mutex, kExclusive);
  __tsan_mutex_post_unlock(mutex, kExclusive);
  return {mutex, kExclusive};
}

}  // namespace

namespace absl {

Mutex::~Mutex() {
  static const auto replaced = Replaced<void(Mutex*)>();
  replaced(this);
  __tsan_acquire(this);  // gRPC frees its own by reference counts that the sanitizer cannot see.
  __tsan_mutex_destroy(this, 0);
}

void Mutex::Lock() {
  static const auto replaced = Replaced<void(Mutex*)>();
  const Locking locking(this, kExclusive);
  replaced(this);
}

void Mutex::ReaderLock() {
  static const auto replaced = Replaced<void(Mutex*)>();
  const Locking locking(this, kShared);
  replaced(this);
}

bool Mutex::TryLock() {
  static const auto replaced = Replaced<bool(Mutex*)>();
  Locking locking(this, kExclusive | __tsan_mutex_try_lock);
  return locking.Tried(replaced(this));
}

void Mutex::LockWhen(const Condition& cond) {
  static const auto replaced = Replaced<void(Mutex*, const Condition&)>();
  const Locking locking(this, kExclusive);
  replaced(this, cond);
}

bool Mutex::LockWhenWithDeadline(const Condition& cond, Time deadline) {
  static const auto replaced = Replaced<bool(Mutex*, const Condition&, Time)>();
  const Locking locking(this, kExclusive);
  return replaced(this, cond, deadline);
}

void Mutex::Unlock() {
  static const auto replaced = Replaced<void(Mutex*)>();
  __tsan_mutex_pre_unlock(this, kExclusive);
  replaced(this);
  __tsan_mutex_post_unlock(this, kExclusive);
}

void Mutex::ReaderUnlock() {
  static const auto replaced = Replaced<void(Mutex*)>();
  __tsan_mutex_pre_unlock(this, kShared);
  replaced(this);
  __tsan_mutex_post_unlock(this, kShared);
}

void Mutex::Await(const Condition& cond) {
  static const auto replaced = Replaced<void(Mutex*, const Condition&)>();
  const Locking locking = Waiting(this);
  replaced(this, cond);
}

bool Mutex::AwaitWithDeadline(const Condition& cond, Time deadline) {
  static const auto replaced = Replaced<bool(Mutex*, const Condition&, Time)>();
  const Locking locking = Waiting(this);
  return replaced(this, cond, deadline);
}

void CondVar::Wait(Mutex* mu) {
  static const auto replaced = Replaced<void(CondVar*, Mutex*)>();
  const Locking locking = Waiting(mu);
  replaced(this, mu);
}

bool CondVar::WaitWithDeadline(Mutex* mu, Time deadline) {
  static const auto replaced = Replaced<bool(CondVar*, Mutex*, Time)>();
  const Locking locking = Waiting(mu);
  return replaced(this, mu, deadline);
}

// The library's own versions of these pass the news through an atomic, unseen.

void Notification::Notify() {
  const MutexLock lock(&mutex_);
  notified_yet_.store(true, std::memory_order_release);
}

void Notification::WaitForNotification() const {
  WaitForNotificationWithDeadline(InfiniteFuture());
}

bool Notification::WaitForNotificationWithTimeout(Duration timeout) const {
  return WaitForNotificationWithDeadline(Now() + timeout);
}

bool Notification::WaitForNotificationWithDeadline(Time deadline) const {
  const MutexLock lock(&mutex_);
  return mutex_.AwaitWithDeadline(Condition(this, &Notification::HasBeenNotified), deadline);
}

// Copies of an error share a count, which the library lowers unseen.
void Status::UnrefNonInlined(uintptr_t rep) {
  static const auto replaced = Replaced<void(uintptr_t)>();
  static std::mutex in_turn;
  const std::scoped_lock lock(in_turn);
  replaced(rep);
}

}  // namespace absl
