#include "common/base/file.h"
#include "common/base/sha256.h"
#include "scheduler/config/flags.h"
#include "scheduler/tenants/fair_executor.h"
#include "scheduler/tenants/quotas.h"
#include "scheduler/tenants/retry_delay.h"
#include "scheduler/tenants/tenant_directory.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

#include "absl/strings/ascii.h"
#include "absl/synchronization/notification.h"

namespace reprise {
namespace {

using absl::StatusCode;

std::string HashOfKey(std::string_view key) { return ToHex(Sha256().Add(key).Finish()); }

std::string OneTenant(std::string_view key, std::string_view more_fields = "") {
  return fmt::format(R"({{"tenants": [{{"name": "a", "key_sha256": "{}"{}}}]}})", HashOfKey(key),
                     more_fields);
}

TEST(TenantsFile, ReadsEveryFieldWithABomAndCrlfInAnyOrder) {
  const std::string text = fmt::format(
      "\xEF\xBB\xBF{{\"tenants\": [\r\n"
      R"({{"admin": true, "key_sha256": ["{}", "{}"], "weight": 2.5, "max_concurrent": 3,)"
      R"( "max_queued": null, "tokens_per_minute": 9000000000, "name": "a"}}]}})",
      absl::AsciiStrToUpper(HashOfKey("old")), HashOfKey("new"));
  ASSERT_OK_AND_ASSIGN(const TenantsByKey tenants, ParseTenants(text));
  const Tenant& tenant = *tenants.at(HashOfKey("old"));
  EXPECT_EQ(&tenant, tenants.at(HashOfKey("new")).get());
  EXPECT_EQ(std::tie(tenant.name, tenant.weight, tenant.admin), std::tuple("a", 2.5, true));
  EXPECT_EQ(tenant.max_concurrent, 3);
  EXPECT_EQ(tenant.max_queued, std::nullopt);
  EXPECT_EQ(tenant.tokens_per_minute, 9'000'000'000);
}

TEST(TenantsFile, NamesWhatIsWrong) {
  const auto another = [](std::string_view name, std::string_view key) {
    return OneTenant(
        "k", fmt::format(R"(}}, {{"name": "{}", "key_sha256": "{}")", name, HashOfKey(key)));
  };
  const std::pair<std::string, std::string> cases[] = {
      {"[]", "a list named \"tenants\""},
      {R"({"tenants": [3]})", "tenants[0] is not an object"},
      {R"({"tenants": [{"name": "a"}]})", "has no key_sha256"},
      {R"({"tenants": [{"name": "a", "key_sha256": "hunter2"}]})", "64 hex digits"},
      {OneTenant("k", R"(, "weight": 0)"), "tenants[0].weight"},
      {OneTenant("k", R"(, "max_concurrent": 1e99)"), "tenants[0].max_concurrent"},
      {OneTenant("k", R"(, "admin": "no")"), "tenants[0].admin"},
      {OneTenant("k", R"(, "wieght": 1)"), "tenants[0].wieght: unknown"},
      {OneTenant("k", R"(, "models": ["m", 1])"), "tenants[0].models"},
      {OneTenant("k", R"(, "requests_per_minute": 0.5)"), "tenants[0].requests_per_minute"},
      {another("a", "other"), "tenants[1] repeats the name"},
      {another("b", "k"), "tenants[1] repeats a key of \"a\""},
  };
  for (const auto& [text, message] : cases) {
    EXPECT_THAT(ParseTenants(text), FailsWith(StatusCode::kInvalidArgument, message));
  }
}

TEST(TenantDirectory, FollowsTheFileAndOutlastsABrokenOne) {
  const TempDir folder;
  const std::filesystem::path file = folder.path() / "tenants.json";
  TenantDirectory directory(file);
  EXPECT_THAT(directory.Refresh(), FailsWith(StatusCode::kNotFound, "tenants.json"));
  EXPECT_THAT(directory.Authenticate(""), FailsWith(StatusCode::kUnauthenticated, "Bearer KEY"));

  ASSERT_OK(WriteFileAtomically(file, OneTenant("old")));
  ASSERT_OK(directory.Refresh());
  EXPECT_OK(directory.Authenticate("bearer  old"));
  EXPECT_FALSE(directory.Authenticate("Bearer " + HashOfKey("old")).ok());

  ASSERT_OK(WriteFileAtomically(file, "{"));
  EXPECT_THAT(directory.Refresh(), FailsWith(StatusCode::kInvalidArgument, "tenants.json"));
  EXPECT_OK(directory.Authenticate("Bearer old"));

  ASSERT_OK(WriteFileAtomically(file, OneTenant("new")));
  ASSERT_OK(directory.Refresh());
  EXPECT_OK(directory.Authenticate("Bearer new"));
  EXPECT_THAT(directory.Authenticate("Bearer old"),
              FailsWith(StatusCode::kUnauthenticated, "not known"));
}

TEST(Quotas, BoundOpenAndQueuedRequestsOfEachTenantAlone) {
  Quotas quotas(2, 1000);
  const Tenant a = {.name = "a", .max_concurrent = 3};
  const auto admit = [&](size_t bytes) { return quotas.Admit(a, bytes, absl::UnixEpoch()); };
  const auto is_at = [](const char* limit) {
    return FailsWith(StatusCode::kResourceExhausted, limit);
  };

  ASSERT_OK_AND_ASSIGN(auto large, admit(5000));
  EXPECT_THAT(admit(1), is_at("1000 bytes"));
  large->LeaveQueue();
  ASSERT_OK_AND_ASSIGN(const auto second, admit(1));
  ASSERT_OK_AND_ASSIGN(const auto third, admit(1));
  EXPECT_THAT(admit(1), is_at("3 requests at once"));
  large.reset();
  EXPECT_THAT(admit(1), is_at("2 queued requests"));
  EXPECT_OK(quotas.Admit({.name = "b"}, 1, absl::UnixEpoch()));
  second->LeaveQueue();
  EXPECT_OK(admit(1));
}

TEST(Quotas, ATokenDebtIsRepaidByTheAdvisedTime) {
  Quotas quotas(10, 1000);
  const Tenant a = {.name = "a", .tokens_per_minute = 600};
  const absl::Time now = absl::UnixEpoch();
  quotas.Admit(a, 1, now).value()->Spend(599, {}, now);
  quotas.Admit(a, 1, now).value()->Spend(301, {}, now);

  const Status refusal = quotas.Admit(a, 1, now).status();
  EXPECT_THAT(refusal, FailsWith(StatusCode::kResourceExhausted, "600 tokens a minute"));
  const absl::Duration delay = RetryDelayOf(refusal).value();
  EXPECT_FALSE(quotas.Admit(a, 1, now + delay - absl::Seconds(1)).ok());
  EXPECT_OK(quotas.Admit(a, 1, now + delay));
}

TEST(Quotas, ABurstThatWasAdmittedTogetherCannotOverrunTheRate) {
  Quotas quotas(100, 1000);
  const Tenant a = {.name = "a", .tokens_per_minute = 1000};
  std::vector<std::unique_ptr<Quotas::Pass>> burst(32);
  for (auto& pass : burst) pass = quotas.Admit(a, 1, absl::UnixEpoch()).value();
  int passed = 0;
  for (const auto& pass : burst) passed += pass->Begin(900, {}).ok();
  EXPECT_EQ(passed, 2);
  EXPECT_TRUE(RetryDelayOf(burst.back()->Begin(1, {})));
}

TEST(Quotas, RepliesPauseOnceTheQuotaIsSpentButForTheLastThatRuns) {
  Quotas quotas(100, 1000);
  const Tenant a = {.name = "a", .tokens_per_minute = 600};
  const absl::Time now = absl::UnixEpoch();
  const Quotas::Remainder much = {.most_tokens = 5000};
  std::vector<std::unique_ptr<Quotas::Pass>> replies(4);
  for (auto& pass : replies) pass = quotas.Admit(a, 1, now).value();
  for (int i = 0; i < 3; ++i) ASSERT_OK(replies[i]->Begin(0, much));
  EXPECT_TRUE(RetryDelayOf(replies[3]->Begin(0, much))) << "three grants of 256 are out";

  EXPECT_TRUE(replies[0]->Spend(255, much, now));
  EXPECT_FALSE(replies[0]->Spend(1, much, now));
  EXPECT_FALSE(replies[1]->Spend(256, much, now));
  EXPECT_TRUE(replies[2]->Spend(1000, much, now));
  std::string resumed;
  replies[0]->Pause(much, [&] { resumed += '0'; });
  const Quotas::Ticket second = replies[1]->Pause(much, [&] { resumed += '1'; });
  replies[2].reset();

  // 1,512 are spent, and they leak at 10 a second.
  quotas.Tick(now + absl::Seconds(91));
  EXPECT_EQ(resumed, "");
  quotas.Tick(now + absl::Seconds(92));
  EXPECT_EQ(resumed, "0");
  EXPECT_FALSE(quotas.Admit(a, 1, now + absl::Minutes(9)).ok()) << "the paused one is next";
  EXPECT_TRUE(quotas.Withdraw(second));
  EXPECT_FALSE(quotas.Withdraw(second));
  EXPECT_OK(quotas.Admit(a, 1, now + absl::Minutes(9)));
}

TEST(Quotas, ALaterChoiceWaitsForTokensAndPaysForItsPromptWhenItStarts) {
  Quotas quotas(100, 1000);
  const Tenant a = {.name = "a", .max_concurrent = 3, .tokens_per_minute = 600};
  const absl::Time now = absl::UnixEpoch();
  EXPECT_THAT(quotas.Admit(a, 1, now, {.to_follow = 3}),
              FailsWith(StatusCode::kResourceExhausted, "3 requests at once"));
  ASSERT_OK_AND_ASSIGN(const auto first, quotas.Admit(a, 1, now, {.to_follow = 2}));
  ASSERT_OK(first->Begin(700, {}));

  int started = 0;
  std::vector<std::unique_ptr<Quotas::Pass>> later(2);
  for (auto& pass : later) {
    ASSERT_OK_AND_ASSIGN(pass, quotas.Admit(a, 1, now, {.is_later = true}));
    ASSERT_FALSE(pass->Follow(700, {}));
    pass->Pause({}, [&] { ++started; });
  }
  for (const auto& [seconds, expected] : {std::pair(9, 0), {11, 1}, {79, 1}, {81, 2}}) {
    quotas.Tick(now + absl::Seconds(seconds));
    EXPECT_EQ(started, expected) << seconds;
  }
}

TEST(FairExecutor, ASmallTaskDoesNotWaitForAnotherTenantsBacklog) {
  FairExecutor executor(1);
  absl::Notification all_posted;
  std::string order;
  executor.Post({.name = "a"}, 0, 1 << 20, [&] { all_posted.WaitForNotification(); });
  for (int i = 0; i < 3; ++i) executor.Post({.name = "a"}, 0, 1 << 20, [&] { order += 'a'; });
  executor.Post({.name = "b"}, 0, 10, [&] { order += 'b'; });
  all_posted.Notify();
  executor.Stop();
  EXPECT_EQ(order, "baaa");
}

TEST(FairExecutor, LargeTasksLeaveAThreadFree) {
  FairExecutor executor(2);
  absl::Notification small_has_run;
  std::atomic<int> in_time = 0;
  for (int i = 0; i < 3; ++i) {
    executor.Post({.name = "a"}, 0, 32 << 20, [&] {
      in_time += small_has_run.WaitForNotificationWithTimeout(absl::Seconds(30));
    });
  }
  executor.Post({.name = "a"}, 0, 10, [&] { small_has_run.Notify(); });
  executor.Stop();
  EXPECT_EQ(in_time, 3);
}

TEST(SchedulerOptions, AnOpenPortNeedsTenantsOrAnExplicitFlag) {
  for (const char* host : {"127.0.0.1", "127.9.9.9", "::1", "localhost"}) {
    EXPECT_OK(CheckSchedulerOptions({.listen = {.host = host}}));
  }
  for (const char* host : {"0.0.0.0", "::", "", "127.0.0.1.example"}) {
    EXPECT_THAT(CheckSchedulerOptions({.listen = {.host = host}}),
                FailsWith(StatusCode::kInvalidArgument, "--tenants"));
    EXPECT_OK(CheckSchedulerOptions(
        {.listen = {.host = host}, .access = {.tenants_file = "tenants.json"}}));
    EXPECT_OK(CheckSchedulerOptions(
        {.listen = {.host = host}, .access = {.allow_unauthenticated = true}}));
  }
  EXPECT_THAT(CheckSchedulerOptions({.listen = {.grpc_port = 70000}}),
              FailsWith(StatusCode::kInvalidArgument, "--grpc-port is 70000"));
}

TEST(HostPort, ReadsWhatItPrintsAndNothingElse) {
  for (const char* text : {"worker-0.reprise:80", "127.0.0.1:65535", "[::1]:1"}) {
    EXPECT_EQ(HostPort::Parse(text).value().ToString(), text);
  }
  for (const char* text :
       {"worker", ":80", "a:", "a:0", "a:65536", "a:8x", "::1:80", "http://a:80"}) {
    EXPECT_THAT(HostPort::Parse(text), FailsWith(StatusCode::kInvalidArgument, text));
  }
}

}  // namespace
}  // namespace reprise
