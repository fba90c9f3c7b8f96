#include "scheduler/fleet/usage_herald.h"

#include <pthread.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/time/clock.h"
#include "scheduler/fleet/worker_client.h"

namespace reprise {

void UsageHerald::Run() {
  // The beginning or end of a request is told at once, and a reply's tokens this often.
  constexpr absl::Duration kTokensPeriod = absl::Milliseconds(100);
  // The pause between reports bounds their cost, however many requests and tenants there are.
  constexpr absl::Duration kLeastPause = absl::Milliseconds(5);
  constexpr absl::Duration kPausePerAccount = absl::Microseconds(50);

  pthread_setname_np(pthread_self(), "usage");
  for (absl::Duration pause; !stopping_.WaitForNotificationWithTimeout(pause);) {
    quotas_.AwaitNews(kTokensPeriod);
    std::optional<v1::UsageReport> report = quotas_.TakeReport(absl::Now());
    pause = std::max(kLeastPause, kPausePerAccount * (report ? report->accounts_size() : 0));
    if (!report) continue;
    v1::PostUsageRequest request;
    *request.mutable_report() = *std::move(report);
    // The next report makes up for one that is lost.
    for (const auto& board : fleet_.UsageBoards()) {
      board->client->PostUsage(request, [](const auto&) {});
    }
  }
}

}  // namespace reprise
