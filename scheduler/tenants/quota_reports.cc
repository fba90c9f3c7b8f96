// What Quotas tells clients, scrapers and other schedulers, and what it hears from the last.
#include <algorithm>
#include <cmath>
#include <string_view>

#include "scheduler/tenants/quotas.h"

namespace reprise {
namespace {

// While a scheduler has anything to report, it does so at least this often.
constexpr absl::Duration kReportPeriod = absl::Seconds(1);
// One that has been silent for longer has died, and its requests with it.
constexpr absl::Duration kLongestSilence = absl::Seconds(3);
// An idle scheduler is silent too, and its next report should be seen to follow its last.
constexpr absl::Duration kKeepPeer = absl::Hours(24);

// As OpenAI writes it: "20ms", "1.5s" or "6m0s".
std::string ResetText(absl::Duration time) {
  const int64_t ms = absl::ToInt64Milliseconds(time);
  if (ms > 0 && ms < 1000) return fmt::format("{}ms", ms);
  const std::string minutes = ms < 60'000 ? "" : fmt::format("{}m", ms / 60'000);
  return fmt::format("{}{:g}s", minutes, static_cast<double>(ms % 60'000) / 1000);
}

}  // namespace

std::vector<std::pair<std::string, std::string>> Quotas::RateHeaders(const Tenant& tenant,
                                                                     absl::Time now) {
  std::vector<std::pair<std::string, std::string>> headers;
  if (!tenant.requests_per_minute && !tenant.tokens_per_minute) return headers;
  absl::MutexLock lock(&mutex_);
  // A long request's `tenant` may be out of date, and must not replace the account's.
  const auto found = accounts_.find(tenant.name);
  const bool is_known = found != accounts_.end() && !found->second.tenant.name.empty();
  Account& account = is_known ? found->second : AccountOf(tenant, now);
  account.Leak(now);
  const auto add = [&](std::string_view unit, std::optional<int64_t> limit, const Meter& meter,
                       int64_t reserved) {
    if (!limit) return;
    const double remaining = std::floor(meter.room()) - static_cast<double>(reserved);
    headers.emplace_back(fmt::format("x-ratelimit-limit-{}", unit), std::to_string(*limit));
    headers.emplace_back(fmt::format("x-ratelimit-remaining-{}", unit),
                         fmt::format("{:.0f}", std::max(0.0, remaining)));
    headers.emplace_back(fmt::format("x-ratelimit-reset-{}", unit),
                         ResetText(meter.TimeToLeak(meter.level())));
  };
  add("requests", account.tenant.requests_per_minute, account.requests, 0);
  add("tokens", account.tenant.tokens_per_minute, account.tokens,
      account.here.tokens_granted + account.elsewhere.tokens_granted);
  return headers;
}

std::vector<Quotas::Load> Quotas::Loads() {
  std::vector<Load> loads;
  absl::MutexLock lock(&mutex_);
  for (const auto& [name, account] : accounts_) {
    if (account.tenant.name.empty()) continue;
    loads.push_back({name, account.tenant.weight, account.here.open, account.here.queued});
  }
  return loads;
}

void Quotas::AwaitNews(absl::Duration timeout) {
  absl::MutexLock lock(&mutex_);
  mutex_.AwaitWithTimeout(absl::Condition(&has_news_), timeout);
}

std::optional<v1::UsageReport> Quotas::TakeReport(absl::Time now) {
  absl::MutexLock lock(&mutex_);
  bool is_due = std::exchange(has_news_, false);
  for (const std::string& name : to_report_) {
    is_due = is_due || now - reported_at_ >= kReportPeriod || accounts_[name].tokens.has_news();
  }
  if (!is_due) return std::nullopt;

  reported_at_ = now;
  v1::UsageReport report;
  report.set_scheduler(scheduler_);
  report.set_sequence(++reports_);
  for (auto name = to_report_.begin(); name != to_report_.end();) {
    Account& account = accounts_[*name];
    account.Leak(now);
    v1::UsageReport::Account& entry = *report.add_accounts();
    entry.set_tenant(*name);
    account.requests.Report(*entry.mutable_requests());
    account.tokens.Report(*entry.mutable_tokens());
    entry.set_open(account.here.open);
    entry.set_queued(account.here.queued);
    entry.set_tokens_granted(account.here.tokens_granted);
    const bool is_idle =
        account.here.open == 0 && account.requests.level() == 0 && account.tokens.level() == 0;
    name = is_idle ? to_report_.erase(name) : std::next(name);
  }
  return report;
}

void Quotas::Hear(const v1::UsageReport& report, absl::Time now) {
  if (report.scheduler() == scheduler_) return;
  const absl::Duration age = absl::Milliseconds(report.age_ms());
  absl::MutexLock lock(&mutex_);
  Peer& peer = peers_[report.scheduler()];
  if (report.sequence() <= peer.sequence) return;
  // What a worker has kept may be part of other reports' levels already.
  const bool follows = report.sequence() == peer.sequence + 1 && !report.has_age_ms();
  peer.sequence = report.sequence();
  peer.reported_at = now - age;

  std::vector<std::pair<Account*, Held>> held;
  for (const v1::UsageReport::Account& entry : report.accounts()) {
    Account& account = accounts_[entry.tenant()];
    account.Leak(now);
    account.requests.Hear(entry.requests(), follows, age);
    account.tokens.Hear(entry.tokens(), follows, age);
    // A debt is passed on, so that it outlasts the scheduler that ran it up and the workers.
    if (account.requests.level() + account.tokens.level() > 0) to_report_.insert(entry.tenant());
    if (age > kLongestSilence) continue;
    held.emplace_back(&account, Held{entry.open(), entry.queued(), entry.tokens_granted()});
  }
  peer.Hold(std::move(held));
}

void Quotas::ForgetSilentPeers(absl::Time now) {
  for (auto peer = peers_.begin(); peer != peers_.end();) {
    const absl::Duration silence = now - peer->second.reported_at;
    if (silence > kLongestSilence) peer->second.Hold({});
    peer = silence > kKeepPeer ? peers_.erase(peer) : std::next(peer);
  }
}

void Quotas::Peer::Hold(std::vector<std::pair<Account*, Held>> now_held) {
  const auto count = [this](int sign) {
    for (const auto& [account, part] : held) {
      account->elsewhere.open += sign * part.open;
      account->elsewhere.queued += sign * part.queued;
      account->elsewhere.tokens_granted += sign * part.tokens_granted;
    }
  };
  count(-1);
  held = std::move(now_held);
  count(1);
}

}  // namespace reprise
