#include "scheduler/request/fault_ledger.h"

#include <gtest/gtest.h>

namespace reprise {
namespace {

absl::Time AtMinute(int minute) { return absl::UnixEpoch() + absl::Minutes(minute); }

TEST(FaultLedger, ThePauseBetweenRecallsDoublesUpToADayAndIsForgottenInAWeek) {
  FaultLedger ledger;
  absl::Time now = AtMinute(0);
  for (const int minutes : {10, 20, 40, 80, 160, 320, 640, 1280, 1440, 1440}) {
    ledger.NoteRecall(now);
    EXPECT_EQ(ledger.RecallPause(now), absl::Minutes(minutes));
    now += absl::Minutes(minutes);
  }
  now += absl::Hours(6 * 24);
  EXPECT_EQ(ledger.RecallPause(now), absl::Minutes(10));
  ledger.NoteRecall(now);
  EXPECT_EQ(ledger.RecallPause(now), absl::Minutes(10));
}

TEST(FaultLedger, AFaultyWorkerExcusesTheWrongRepliesOfOthersUntilItWasOut) {
  FaultLedger ledger;
  EXPECT_FALSE(ledger.NoteWrongReply(1, 0, AtMinute(1)));
  ledger.NoteOut(2, AtMinute(1), AtMinute(3));
  EXPECT_FALSE(ledger.NoteWrongReply(1, 0, AtMinute(2)));
  EXPECT_FALSE(ledger.NoteWrongReply(1, 50, AtMinute(4)));
  EXPECT_FALSE(ledger.NoteWrongReply(3, 60, AtMinute(5)));
  EXPECT_TRUE(ledger.NoteWrongReply(1, 60, AtMinute(5)));
}

TEST(FaultLedger, AFaultyWorkerNeedsAnotherRecallOnlyIfItHasServedAgain) {
  FaultLedger ledger;
  EXPECT_TRUE(ledger.NoteOut(1, AtMinute(1), AtMinute(3)));
  EXPECT_FALSE(ledger.NoteOut(1, AtMinute(2), AtMinute(4)));
  EXPECT_TRUE(ledger.NoteOut(2, AtMinute(2), AtMinute(4)));
  EXPECT_TRUE(ledger.NoteOut(1, AtMinute(5), AtMinute(6)));
}

}  // namespace
}  // namespace reprise
