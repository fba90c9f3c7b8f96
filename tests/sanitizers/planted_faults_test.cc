// Shows that this build catches what it is there to catch.
#include <gtest/gtest.h>

#include <atomic>
#include <climits>
#include <cstdint>
#include <memory>
#include <string_view>
#include <thread>

#include "absl/synchronization/mutex.h"

namespace reprise {
namespace {

#if __has_feature(address_sanitizer)

TEST(PlantedFaultDeathTest, UseAfterFree) {
  auto owner = std::make_unique<int>();
  volatile int* const freed = owner.get();
  owner.reset();
  EXPECT_DEATH(*freed = 1, "heap-use-after-free");
}

TEST(PlantedFaultDeathTest, SignedOverflow) {
  volatile int most = INT_MAX;
  EXPECT_DEATH(most = most + 1, "signed integer overflow");
}

TEST(PlantedFaultDeathTest, IndexPastAViewButWithinItsBuffer) {
  EXPECT_DEATH(static_cast<void>(std::string_view("abc", 1)[2]), "Assertion");
}

#else

// Two threads each add to one number under a lock. They take turns by a relaxed atomic, which
// orders nothing.
template <typename Lock>
int64_t CountUnder(absl::Mutex& first, absl::Mutex& second) {
  int64_t count = 0;  // A whole word: the sanitizer remembers only four accesses to each.
  std::atomic<bool> is_second_turn = false;
  std::thread other([&] {
    while (!is_second_turn.load(std::memory_order_relaxed)) std::this_thread::yield();
    const Lock lock(&second);
    ++count;
  });
  {
    const Lock lock(&first);
    ++count;
  }
  is_second_turn.store(true, std::memory_order_relaxed);
  other.join();
  return count;
}

class PlantedFaultDeathTest : public ::testing::Test {
 protected:
  PlantedFaultDeathTest() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

  absl::Mutex one_;
  absl::Mutex another_;
};

TEST_F(PlantedFaultDeathTest, NoneUnderOneLock) {
  EXPECT_EQ(CountUnder<absl::MutexLock>(one_, one_), 2);
}

TEST_F(PlantedFaultDeathTest, WritesUnderDifferentLocks) {
  EXPECT_DEATH(CountUnder<absl::MutexLock>(one_, another_), "data race");
}

TEST_F(PlantedFaultDeathTest, WritesUnderASharedLock) {
  EXPECT_DEATH(CountUnder<absl::ReaderMutexLock>(one_, one_), "data race");
}

TEST_F(PlantedFaultDeathTest, LocksTakenInBothOrders) {
  const auto lock_both = [](absl::Mutex& first, absl::Mutex& second) {
    const absl::MutexLock outer(&first);
    const absl::MutexLock inner(&second);
  };
  lock_both(one_, another_);
  EXPECT_DEATH(lock_both(another_, one_), "lock-order-inversion|Potential Mutex deadlock");
}

#endif

}  // namespace
}  // namespace reprise
