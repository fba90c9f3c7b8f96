#include "worker/server/purge_log.h"

#include <gtest/gtest.h>

namespace reprise {
namespace {

PurgeLog::Clock::time_point At(int seconds) {
  return PurgeLog::Clock::time_point(std::chrono::seconds(seconds));
}

TEST(PurgeLogTest, APurgeThatIsForgottenCountsForEveryTenant) {
  PurgeLog log(2);
  log.Note("a", At(10));
  log.Note("b", At(20));
  EXPECT_TRUE(log.PurgedSince("a", At(9)));
  EXPECT_FALSE(log.PurgedSince("a", At(11)));
  EXPECT_FALSE(log.PurgedSince("other", At(-9)));

  log.Note("c", At(30));
  EXPECT_TRUE(log.PurgedSince("a", At(9)));
  EXPECT_TRUE(log.PurgedSince("other", At(9)));
  EXPECT_FALSE(log.PurgedSince("other", At(11)));
  EXPECT_TRUE(log.PurgedSince("b", At(19)));
}

}  // namespace
}  // namespace reprise
