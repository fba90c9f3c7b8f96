// The CPU backend's threads and memory, apart from any arithmetic.
#include <gmock/gmock.h>

#include <algorithm>
#include <vector>

#include "kernels/cpu/thread_pool.h"
#include "kernels/cpu/weight_arena.h"
#include "tests/support/status_matchers.h"

namespace reprise::cpu {
namespace {

TEST(ThreadPoolTest, RunsEachItemOnceInLoopAfterLoop) {
  const std::vector<std::byte> memory(1 << 16);
  for (const int threads : {1, 2, 3, 8}) {
    ThreadPool pool(threads);
    for (int loop = 0; loop < 2000; ++loop) {
      std::vector<int> runs(loop % 41);
      pool.Anticipate(std::span(memory).subspan(loop));
      pool.ForRanges(static_cast<int>(runs.size()), [&](int begin, int end) {
        for (int item = begin; item < end; ++item) ++runs[item];
      });
      ASSERT_EQ(std::ranges::count(runs, 1), std::ssize(runs)) << threads << " threads";
    }
  }
}

TEST(ThreadPoolTest, OthersFinishThePartOfAThreadThatIsHeldUp) {
  ThreadPool pool(2);
  constexpr int kItems = 64;
  std::atomic<bool> one_is_held = false;
  std::atomic<int> finished = 0;
  pool.ForRanges(kItems, [&](int begin, int end) {
    if (!one_is_held.exchange(true)) {
      EXPECT_LT(end - begin, kItems / 2);
      while (finished < kItems - (end - begin)) std::this_thread::yield();
    }
    finished += end - begin;
  });
  EXPECT_EQ(finished, kItems);
}

TEST(WeightArenaTest, BlocksAreAlignedZeroedApartAndOutliveTheArena) {
  constexpr int64_t kBytes = (1 << 18) + 1;
  std::vector<Buffer> blocks;
  for (WeightArena arena; blocks.size() < 4;) {
    ASSERT_OK_AND_ASSIGN(Buffer block, arena.Allocate(kBytes));
    EXPECT_EQ(reinterpret_cast<uintptr_t>(block.get()) % 256, 0);
    EXPECT_EQ(std::count(block.get(), block.get() + kBytes, std::byte{}), kBytes);
    std::fill_n(block.get(), kBytes, static_cast<std::byte>(blocks.size() + 1));
    blocks.push_back(std::move(block));
  }
  for (int mark = 1; Buffer& block : blocks) {
    EXPECT_EQ(std::count(block.get(), block.get() + kBytes, static_cast<std::byte>(mark++)),
              kBytes);
    block.reset();
  }
}

}  // namespace
}  // namespace reprise::cpu
