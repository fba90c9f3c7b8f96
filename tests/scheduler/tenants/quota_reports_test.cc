#include <gmock/gmock.h>

#include <initializer_list>
#include <optional>

#include "scheduler/tenants/quotas.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

class SharedQuotasTest : public testing::Test {
 protected:
  // Returns the report, which each of `hearers` has heard twice, as from two workers.
  v1::UsageReport Tell(Quotas& from, std::initializer_list<Quotas*> hearers) const {
    const v1::UsageReport report = from.TakeReport(now).value_or(v1::UsageReport());
    for (Quotas* hearer : hearers) {
      hearer->Hear(report, now);
      hearer->Hear(report, now);
    }
    return report;
  }

  // How many requests in a row are admitted now.
  int Exhaust(Quotas& quotas) const {
    int admitted = 0;
    while (quotas.Admit(rated, 1, now).ok()) ++admitted;
    return admitted;
  }

  const Tenant rated = {.name = "rated", .requests_per_minute = 60};
  const Tenant single = {.name = "single", .max_concurrent = 1};
  absl::Time now = absl::UnixEpoch();
  Quotas a{10, 1000, 1};
  Quotas b{10, 1000, 2};
  Quotas c{10, 1000, 3};
};

TEST_F(SharedQuotasTest, ThreeReplicasAdmitWhatOneWouldToWithinOneRequestEach) {
  Quotas alone(10, 1000);
  int by_one = 0;
  int by_three = 0;
  for (int round = 0; round < 3000; ++round, now += absl::Milliseconds(100)) {
    // Each decides before it has heard of the others' decisions.
    for (Quotas* replica : {&a, &b, &c}) {
      by_one += alone.Admit(rated, 1, now).ok();
      by_three += replica->Admit(rated, 1, now).ok();
    }
    for (Quotas* replica : {&a, &b, &c}) Tell(*replica, {&a, &b, &c});
    ASSERT_NEAR(by_three, by_one, 2) << round;
  }
  EXPECT_NEAR(by_one, 60 + 300, 1);
}

TEST_F(SharedQuotasTest, WhatReplicasAdmitAtOneMomentIsADebt) {
  EXPECT_EQ(Exhaust(a) + Exhaust(b), 120);
  Tell(a, {&b});
  Tell(b, {&a});
  now += absl::Seconds(60);
  EXPECT_EQ(Exhaust(a) + Exhaust(b), 0);
  now += absl::Seconds(5);
  EXPECT_EQ(Exhaust(a), 5);
}

TEST_F(SharedQuotasTest, ANewReplicaCountsOnceWhatSeveralKeptReportsInclude) {
  for (int i = 0; i < 30; ++i) ASSERT_OK(a.Admit(rated, 1, now));
  v1::UsageReport of_a = Tell(a, {&b});
  for (int i = 0; i < 20; ++i) ASSERT_OK(b.Admit(rated, 1, now));
  v1::UsageReport of_b = Tell(b, {});
  now += absl::Seconds(15);
  for (v1::UsageReport* kept : {&of_b, &of_a}) {
    kept->set_age_ms(15'000);
    c.Hear(*kept, now);
  }
  EXPECT_EQ(Exhaust(c), 60 - 50 + 15);
}

TEST_F(SharedQuotasTest, TheNextReportMakesUpForOneThatWasLost) {
  Exhaust(a);
  Tell(a, {});
  now += absl::Seconds(2);
  Tell(a, {&b});
  EXPECT_EQ(Exhaust(b), 2);
}

TEST_F(SharedQuotasTest, ARequestWaitsBrieflyToHearThatAnotherHasEnded) {
  std::optional<Status> outcome;
  const auto arrive = [&] {
    outcome.reset();
    b.WhenCurrent(single, now, {}, [&] { outcome = b.Admit(single, 1, now).status(); });
  };
  ASSERT_OK_AND_ASSIGN(auto open, a.Admit(single, 1, now));
  Tell(a, {&b});
  arrive();
  b.Tick(now += absl::Milliseconds(200));
  EXPECT_FALSE(outcome);
  b.Tick(now += absl::Milliseconds(50));
  EXPECT_THAT(outcome.value(), FailsWith(absl::StatusCode::kResourceExhausted, "1 requests at"));

  arrive();
  open.reset();
  Tell(a, {&b});
  b.Tick(now);
  EXPECT_OK(outcome.value());
}

TEST_F(SharedQuotasTest, TheRequestsOfAReplicaCountForAsLongAsItReports) {
  ASSERT_OK_AND_ASSIGN(const auto open, a.Admit(single, 1, now));
  for (int second = 0; second < 10; ++second) {
    Tell(a, {&b});
    b.Tick(now += absl::Seconds(1));
    EXPECT_FALSE(b.Admit(single, 1, now).ok());
  }
  b.Tick(now += absl::Seconds(3));
  EXPECT_OK(b.Admit(single, 1, now));
}

TEST_F(SharedQuotasTest, NothingIsReportedOfTenantsWithoutQuotasOrOnceAllIsRefilled) {
  ASSERT_OK(a.Admit({.name = "free"}, 1, now));
  EXPECT_FALSE(a.TakeReport(now));
  ASSERT_OK(a.Admit(rated, 1, now));
  EXPECT_TRUE(a.TakeReport(now));
  EXPECT_TRUE(a.TakeReport(now += absl::Seconds(2)));
  EXPECT_FALSE(a.TakeReport(now += absl::Seconds(2)));
}

}  // namespace
}  // namespace reprise
