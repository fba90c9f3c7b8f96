// Each case runs in a process of its own, whose standard error it may replace.
#include "common/base/log_queue.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>

#include "common/base/log.h"

namespace reprise {
namespace {

class LogQueueDeathTest : public ::testing::Test {
  void SetUp() override { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
};

void LogLines(int count) {
  for (int line = 1; line <= count; ++line) LogInfo("counting", {{"line", line}});
}

// Returns the reading end.
int PipeStandardError() {
  std::array<int, 2> ends{};
  REPRISE_CHECK(pipe(ends.data()) == 0 && dup2(ends[1], STDERR_FILENO) >= 0);
  return ends[0];
}

TEST_F(LogQueueDeathTest, AnExitWritesWhatIsQueued) {
  EXPECT_EXIT((LogLines(2000), std::exit(static_cast<int>(DroppedLogLines() > 0))),
              ::testing::ExitedWithCode(0), "line=2000\n$");
}

TEST_F(LogQueueDeathTest, ABrokenInvariantFollowsWhatIsQueued) {
  EXPECT_DEATH((LogLines(2000), REPRISE_CHECK(getpid() < 0)),
               "line=2000\n[^\n]*broken invariant: getpid");
}

TEST_F(LogQueueDeathTest, ABrokenInvariantAbortsThoughNobodyReads) {
  EXPECT_EXIT((PipeStandardError(), LogLines(20'000), REPRISE_CHECK(DroppedLogLines() == 0)),
              ::testing::KilledBySignal(SIGABRT), "");
}

TEST_F(LogQueueDeathTest, LinesForAReaderThatHasGoneAreCounted) {
  EXPECT_EXIT((close(PipeStandardError()), LogLines(7), FlushLogs(),
               std::exit(static_cast<int>(DroppedLogLines()))),
              ::testing::ExitedWithCode(7), "");
}

TEST_F(LogQueueDeathTest, ASignalThatIsHeldAfterTheFirstLineStillWaits) {
  const auto await_own_signal = [] {
    LogLines(1);
    FlushLogs();
    sigset_t held;
    sigemptyset(&held);
    sigaddset(&held, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &held, nullptr);
    kill(getpid(), SIGTERM);
    std::exit(sigwaitinfo(&held, nullptr));
  };
  EXPECT_EXIT(await_own_signal(), ::testing::ExitedWithCode(SIGTERM), "");
}

}  // namespace
}  // namespace reprise
