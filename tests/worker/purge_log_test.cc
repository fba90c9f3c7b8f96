#include "worker/server/purge_log.h"

#include <gtest/gtest.h>

namespace reprise {
namespace {

PurgeLog::Clock::time_point At(int seconds) {
  return PurgeLog::Clock::time_point(std::chrono::seconds(seconds));
}

TEST(PurgeLogTest, APurgeBindsItsOwnTenantsEarlierRequestsEvenIfItFailed) {
  PurgeLog log;
  log.Begin(TagOf("a"), 500, At(10));
  log.Begin(TagOf("a"), 400, At(5));
  EXPECT_TRUE(log.Has(TagOf("a"), 500));
  EXPECT_FALSE(log.Has(TagOf("a"), 501));

  log.Abandon({{TagOf("a"), 500}});
  EXPECT_FALSE(log.Has(TagOf("a"), 500));
  EXPECT_TRUE(log.PurgedSince(TagOf("a"), At(9)));
  EXPECT_FALSE(log.PurgedSince(TagOf("a"), At(11)));
  EXPECT_FALSE(log.PurgedSince(TagOf("other"), At(-9)));
}

TEST(PurgeLogTest, OnlyAnAbandonedPurgeIsResumed) {
  PurgeLog log;
  log.Begin(TagOf("a"), 500, At(10));
  EXPECT_FALSE(log.Resume(TagOf("a"), 500));
  log.Abandon({{TagOf("a"), 500}});
  EXPECT_FALSE(log.Resume(TagOf("a"), 501));
  EXPECT_TRUE(log.Resume(TagOf("a"), 500));
  EXPECT_TRUE(log.Has(TagOf("a"), 500));
}

}  // namespace
}  // namespace reprise
