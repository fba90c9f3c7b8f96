// How NCCL is called, against a stand-in. These need no GPU.
#if __has_include(<nccl.h>)

#include "kernels/cuda/collectives/nccl_session.h"

#include <array>

#include "absl/time/clock.h"
#include "tests/support/status_matchers.h"
#include "tests/worker/ranks/stand_in_nccl.h"

namespace reprise::cuda {
namespace {

using enum absl::StatusCode;

void AwaitCount(const std::atomic<int>& count, int least) {
  while (count < least) absl::SleepFor(absl::Milliseconds(1));
}

class NcclSessionTest : public ::testing::Test {
 protected:
  NcclSessionTest() { std::construct_at(&nccl); }
  void TearDown() override {
    EXPECT_EQ(nccl.aborts, 1);
    EXPECT_STREQ(nccl.misuse, nullptr);
  }

  StatusOr<std::unique_ptr<NcclSession>> Start() {
    ASSIGN_OR_RETURN(const std::string ticket, MakeNcclTicket());
    return NcclSession::Start(ticket, 0, 2, Queue(), alarm);
  }

  // Leaves the next call in progress, and raises the alarm once it has begun.
  std::jthread LosePeerInNextCall() {
    nccl.stuck = true;
    return std::jthread([this, next = nccl.begun + 1] {
      AwaitCount(nccl.begun, next);
      alarm.Raise(Unavailable("rank 1 is lost"));
    });
  }

  StandInNccl& nccl = TheStandInNccl();
  Alarm alarm;
  std::array<std::byte, 4> memory{};
  const Transfer gather = {1, memory.data(), 0, memory.data() + 2, 1};
  const Transfer exchange = {1, memory.data(), 1, memory.data() + 2, 1};
};

TEST_F(NcclSessionTest, EachTransferIsOnTheStreamBeforeTheNextLaunch) {
  ASSERT_OK_AND_ASSIGN(const auto session, Start());
  for (int transfers = 1; transfers <= 40; ++transfers) {
    session->Enqueue(transfers % 2 == 0 ? gather : exchange);
    EXPECT_EQ(nccl.completed, 1 + transfers);
  }
  EXPECT_OK(alarm.status());
}

TEST_F(NcclSessionTest, AStuckStartIsAborted) {
  const std::jthread fault = LosePeerInNextCall();
  EXPECT_THAT(Start(), FailsWith(kUnavailable, "rank 1 is lost"));
}

TEST_F(NcclSessionTest, AStuckTransferIsAbortedAndNoCallFollows) {
  ASSERT_OK_AND_ASSIGN(const auto session, Start());
  const std::jthread fault = LosePeerInNextCall();
  session->Enqueue(exchange);
  session->Enqueue(gather);
  AwaitCount(nccl.aborts, 1);
  session->Enqueue(gather);
  EXPECT_EQ(nccl.begun, 2);
}

TEST_F(NcclSessionTest, AnErrorWhileIdleRaisesTheAlarmAndAborts) {
  ASSERT_OK_AND_ASSIGN(const auto session, Start());
  nccl.network_fails = true;
  AwaitCount(nccl.aborts, 1);
  EXPECT_THAT(alarm.status(), FailsWith(kUnavailable, "the network is down"));
}

}  // namespace
}  // namespace reprise::cuda

#endif
